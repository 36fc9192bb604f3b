"""`jaxdepth inspect`."""

from argparse import Namespace

from jaxdepth.cli.output import write_json
from jaxdepth.data.sources import open_dataset

_SHOWN = 20


def run(arguments: Namespace) -> None:
    findings = open_dataset(arguments.data).inspect()
    write_json(arguments.json, {"data": arguments.data, **findings})
    print(f"{findings['frames']} frames found, {findings['examples']} training examples usable")
    for split, counts in findings["splits"].items():
        print(f"  {split}: {counts['usable']} of {counts['listed']} usable")
    problems = findings["problems"]
    print(f"Problems: {len(problems) or 'none'}")
    for problem in problems[:_SHOWN]:
        print(f"- {problem}")
    if len(problems) > _SHOWN:
        print(f"... and {len(problems) - _SHOWN} more, which --json FILE lists.")
