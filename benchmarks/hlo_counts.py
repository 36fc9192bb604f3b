"""Count the kernels that a compiled program launches, and their bytes, from XLA's text of it."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = re.compile(r"(ENTRY )?%(\S+) .*\{$")
_INSTRUCTION = re.compile(r"\s*(ROOT )?%(\S+) = (\(.*?\)|\S+) ([a-z][\w-]*)\((.*?)\)(,.*)?$")
# These launch nothing.
_FREE = (
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "after-all",
    "add-dependency",
    "opt-barrier",
)
COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-permute")
_SLICES = ("slice", "dynamic-slice")


class Instruction(NamedTuple):
    """One line of a computation."""

    kind: str
    size: int  # of its result, in bytes
    operands: list[str]
    attributes: str
    is_root: bool


class Kernel(NamedTuple):
    """An instruction that the device runs, with the bytes that it reads and writes each time."""

    kind: str
    origin: str  # JAX's name for the operation
    read: int
    written: int
    times: int  # a loop launches it in each round

    @property
    def moved(self) -> int:
        """The bytes that one launch reads and writes."""
        return self.read + self.written

    @property
    def is_collective(self) -> bool:
        """Whether it is an exchange between devices."""
        return self.kind in COLLECTIVES


Computation = dict[str, Instruction]


def kernels(text: str) -> Iterator[Kernel]:
    """Yield a program's kernels. Caches are not modelled: each kernel reads all its operands."""
    computations: dict[str, Computation] = {}
    current: Computation = {}
    for line in text.splitlines():
        header = _HEADER.match(line)
        instruction = _INSTRUCTION.match(line)
        if header:
            current = computations.setdefault("ENTRY" if header[1] else header[2], {})
        elif instruction:
            root, name, shape, kind, operands, attributes = instruction.groups("")
            if kind == "custom-call":  # a library's scratch space is no result
                shape = re.sub(r", [us]8\[\d+\]\S*\)$", ")", shape)
            names = re.findall(r"%([\w.-]+)", operands)
            current[name] = Instruction(kind, bytes_of(shape), names, attributes, bool(root))
    return _launches(computations, "ENTRY", 1)


def bytes_of(shape: str) -> int:
    """Return the size of a shape such as `f32[4,3]`, or of a tuple of those."""
    total = 0
    for bits, sides in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shape):
        total += int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sides)))
    return total


def _launches(computations: dict[str, Computation], name: str, times: int) -> Iterator[Kernel]:
    """Yield the kernels of a computation that runs so many times, and of those that it calls."""
    body = computations[name]
    for kind, size, operands, attributes, _ in body.values():
        if kind in _FREE or kind.endswith("-done"):
            continue
        called = re.search(r"(?:calls|body|to_apply)=%([\w.-]+)", attributes)
        if called and kind in ("while", "call", "async-start"):
            rounds = re.search(r'"known_trip_count":\{"n":"(\d+)"', attributes)
            yield from _launches(computations, called[1], times * (int(rounds[1]) if rounds else 1))
            continue
        read = sum(body[operand].size for operand in set(operands))
        written = size
        if called and kind == "fusion":
            read, written = _fused_bytes(computations[called[1]])
        elif kind == "all-gather-start":  # its result repeats its operands
            written -= read
        origin = re.search(r'op_name="(?:jit\(\w+\)/)?(.*?)"', attributes)
        kind = kind.removesuffix("-start")
        yield Kernel(kind, origin[1] if origin else kind, read, written, times)


def _fused_bytes(body: Computation) -> tuple[int, int]:
    """Return the bytes that a fusion reads and writes. Slices and updates touch only their part."""
    read = 0
    written = next(instruction.size for instruction in body.values() if instruction.is_root)
    for name, parameter in body.items():
        if parameter.kind != "parameter":
            continue
        users = [instruction for instruction in body.values() if name in instruction.operands]
        uses = [(user.kind, user.operands[0]) for user in users]
        if all(kind in _SLICES and operand == name for kind, operand in uses):
            read += min(sum(user.size for user in users), parameter.size)
        elif uses == [("dynamic-update-slice", name)]:
            update = body[users[0].operands[1]]
            written -= parameter.size - update.size
        else:
            read += parameter.size
    return read, written
