"""The kernels that a compiled program launches, and the bytes of each, from XLA's text of it."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_INSTRUCTION = re.compile(r"\s*(ROOT )?%(\S+) = (\(.*?\)|\S+) ([a-z][\w-]*)\((.*?)\)(,.*)?$")
_FREE = {
    *("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"),
    *("add-dependency", "opt-barrier"),
}
_COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-permute")
_SLICES = ("slice", "dynamic-slice")


class Instruction(NamedTuple):
    kind: str
    size: int
    operands: list[str]
    attributes: str
    is_root: bool


class Kernel(NamedTuple):
    kind: str
    origin: str  # JAX's name for the operation, and the shape of its result
    read: int
    written: int
    times: int  # a loop launches it in each round

    @property
    def moved(self) -> int:
        return self.read + self.written

    @property
    def is_collective(self) -> bool:
        return self.kind in _COLLECTIVES


Computation = dict[str, Instruction]


def kernels(text: str) -> Iterator[Kernel]:
    """Each operand counts once for each kernel that reads it: caches are not modelled."""
    computations: dict[str, Computation] = {}
    for line in text.splitlines():
        if head := re.match(r"(ENTRY )?%(\S+) .*\{$", line):
            current = computations.setdefault("ENTRY" if head[1] else head[2], {})
        elif found := _INSTRUCTION.match(line):
            root, name, shape, kind, operands, attributes = found.groups("")
            if kind == "custom-call":  # a library's scratch space is no result
                shape = re.sub(r", [us]8\[\d+\]\S*\)$", ")", shape)
            names = re.findall(r"%([\w.-]+)", operands)
            current[name] = Instruction(kind, _size(shape), names, attributes, bool(root))
    return _launches(computations, "ENTRY", 1)


def _size(shape: str) -> int:
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sides)))
        for bits, sides in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shape)
    )


def _launches(computations: dict[str, Computation], name: str, times: int) -> Iterator[Kernel]:
    body = computations[name]
    for each in body.values():
        called = re.search(r"(?:calls|body|to_apply)=%([\w.-]+)", each.attributes)
        if each.kind in _FREE or each.kind.endswith("-done"):
            continue
        if called and each.kind in ("while", "call", "async-start"):
            rounds = re.search(r'"known_trip_count":\{"n":"(\d+)"', each.attributes)
            yield from _launches(computations, called[1], times * (int(rounds[1]) if rounds else 1))
            continue
        read, written = sum(body[operand].size for operand in set(each.operands)), each.size
        if called and each.kind == "fusion":
            read, written = _fused_bytes(computations[called[1]])
        elif each.kind == "all-gather-start":  # its result repeats its operands
            written -= read
        origin = re.search(r'op_name="(?:jit\(\w+\)/)?(.*?)"', each.attributes)
        kind = each.kind.removesuffix("-start")
        yield Kernel(kind, origin[1] if origin else kind, read, written, times)


def _fused_bytes(body: Computation) -> tuple[int, int]:
    """A slice reads only its part, and an update in place writes only its part."""
    read, written = 0, next(each.size for each in body.values() if each.is_root)
    for name, parameter in body.items():
        if parameter.kind != "parameter":
            continue
        users = [each for each in body.values() if name in each.operands]
        if all(each.kind in _SLICES and each.operands[0] == name for each in users):
            read += min(sum(each.size for each in users), parameter.size)
        elif [(each.kind, each.operands[0]) for each in users] == [("dynamic-update-slice", name)]:
            written -= parameter.size - body[users[0].operands[1]].size
        else:
            read += parameter.size
    return read, written
