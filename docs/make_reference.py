"""Write api.md and settings.md from the code's docstrings and declarations.

python docs/make_reference.py            write them
python docs/make_reference.py --check    fail if they are out of date
"""

import inspect
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jaxdepth
from jaxdepth.methods.registry import TERMS
from jaxdepth.methods.term import Choice
from jaxdepth.models.encoders.registry import ENCODERS
from jaxdepth.runtime.settings import group_of
from jaxdepth.training.config import schema

FOLDER = Path(__file__).parent
NOTICE = "<!-- Written by docs/make_reference.py. Change the code, and run that. -->"
PURE_MODULES = ("geometry", "losses", "metrics")
# The members of each class that later releases keep.
MEMBERS = {
    "Model": "predict outputs apply params with_params save kind metric size input_size network",
    "Example": "image with_fields without",
    "Source": "read names identity take at_most",
    "Inputs": "batch image features prediction motion inverse_depths teacher_features "
    "teacher_inverse_depth start average settings keys shared decode",
    "Prediction": "inverse_depth depth",
    "Dataset": "labelled has_labels",
}


def api_page() -> Iterator[str]:
    yield "# The Python interface"
    yield NOTICE
    yield "These names are all that later releases keep. [Python](python.md) shows them at work."
    for module in (jaxdepth, jaxdepth.extend):
        yield f"## {module.__name__}"
        for name in module.__all__:
            member = getattr(module, name)
            if not inspect.ismodule(member):
                yield from describe(name, member)
    for name in PURE_MODULES:
        module = getattr(jaxdepth, name)
        yield f"## {module.__name__}"
        yield "Pure functions, with [these conventions](conventions.md)."
        members = {name: getattr(module, name) for name in module.__all__}
        rows = [(f"`{call(name, member)}`", summary(member)) for name, member in members.items()]
        yield table(("name", "what it does"), rows)


def describe(name: str, member: Any) -> Iterator[str]:
    yield f"### {name}"
    if inspect.isfunction(member):
        yield f"`{call(name, member)}`"
    yield from as_markdown(inspect.getdoc(member) or "")
    for own_name in MEMBERS.get(name, "").split():
        own = inspect.getattr_static(member, own_name)
        first, *others = as_markdown(inspect.getdoc(getattr(member, own_name)) or "")
        yield f"**`{call(own_name, own)}`**: {first}"
        yield from others


def call(name: str, member: Any) -> str:
    """Return a function's name and arguments, without their types. Anything else is only a name."""
    if not inspect.isfunction(inspect.unwrap(member)):
        return name
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(member).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def summary(member: Any) -> str:
    return one_line((inspect.getdoc(member) or "").split("\n\n")[0])


def as_markdown(docstring: str) -> Iterator[str]:
    """Yield the paragraphs of a docstring in Google's style."""
    for paragraph in re.split(r"\n\n(?=\S)", docstring):
        heading, _, indented = paragraph.partition(":\n")
        body = textwrap.dedent(indented)
        if heading in ("Args", "Attributes"):
            entries = [entry.partition(": ") for entry in re.split(r"\n(?=\S)", body)]
            yield "\n".join(f"- `{name}`: {one_line(text)}" for name, _, text in entries)
        elif heading == "Example":
            yield "```python\n" + re.sub(r"(?m)^(>>>|\.\.\.) ?", "", body) + "\n```"
        elif heading in ("Returns", "Raises"):
            yield f"{heading}: {one_line(body)}"
        else:
            yield one_line(paragraph)


def settings_page() -> Iterator[str]:
    yield "# Settings"
    yield NOTICE
    yield (
        "Set any of these as `key=value`. A default holds where the recipe states nothing, and "
        "`jaxdepth recipes NAME` prints the values that a recipe uses."
    )
    groups: dict[str, dict[str, schema.Declaration]] = {}
    for part in schema.parts_of(TERMS.values()):
        group = part.group if isinstance(part, Choice) else group_of(part)
        keys = schema.keys_of_part(part, {})
        groups.setdefault(group, {}).update(
            {part.key: keys[part.key]} if isinstance(part, Choice) else keys
        )
    groups["loss"] |= schema.weights_and_chances()

    for group, keys in groups.items():
        yield f"## {group or 'The run'}"
        if group == "loss":
            yield "Every key but the first is the weight of a term."
        yield table_of_keys(keys)
        if group == "encoder":
            yield "The encoders are " + ", ".join(f"`{name}`" for name in ENCODERS) + "."
        for choice in schema.choices():
            if choice.group == group:
                yield from describe_choice(choice)


def describe_choice(choice: Choice) -> Iterator[str]:
    """List the keys that each value of a choice brings, and say once what each key means."""
    if choice is schema.OPTIMIZER:  # their keys are Optax's, and change with its version
        yield "The optimisers are " + ", ".join(f"`{name}`" for name in choice.names()) + "."
        return
    rows = []
    meanings: dict[tuple[str, str], list[str]] = {}
    for name in choice.names():
        keys = schema.keys_of_choice(choice, name)
        brought = [f"`{key.rpartition('.')[2]}={shown(keys[key].default)}`" for key in keys]
        rows.append((f"`{name}`", ", ".join(brought)))
        for key, declaration in keys.items():
            if declaration.description:
                meanings.setdefault((key, declaration.description), []).append(f"`{name}`")
    yield table((f"`{choice.key}`", "brings, with their defaults"), rows)
    if meanings:
        explained = [
            (f"`{key}`", ", ".join(names), text) for (key, text), names in meanings.items()
        ]
        yield table(("key", "of", "meaning"), explained)


def table_of_keys(keys: Mapping[str, schema.Declaration]) -> str:
    rows = []
    for key, declaration in keys.items():
        default = shown(declaration.default)
        rows.append((f"`{key}`", f"`{default}`" if default else "", declaration.description))
    return table(("key", "default", "meaning"), rows)


def shown(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def table(headings: tuple[str, ...], rows: list[Any]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def one_line(text: str) -> str:
    return " ".join(text.split())


def main() -> None:
    for name, paragraphs in (("api.md", api_page()), ("settings.md", settings_page())):
        text = "\n\n".join(paragraphs) + "\n"
        if "--check" not in sys.argv:
            (FOLDER / name).write_text(text, encoding="utf-8")
        elif (FOLDER / name).read_text(encoding="utf-8") != text:
            sys.exit(f"docs/{name} is out of date. Run: python docs/make_reference.py")


if __name__ == "__main__":
    main()
