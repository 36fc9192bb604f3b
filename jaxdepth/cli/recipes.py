"""`jaxdepth recipes`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from jaxdepth.cli.command import Command
from jaxdepth.cli.output import print_table


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", nargs="?", metavar="RECIPE", help="print this one's settings")


def _run(arguments: Namespace) -> None:
    from jaxdepth.training.config import recipes

    if arguments.recipe:
        settings = recipes.shown_settings(recipes.recipe(arguments.recipe))
        for key, value in settings.items():
            print(f"{key}={value}")
        return
    papers = recipes.paper_recipes()
    own = {name: text for name, text in recipes.built_in_recipes().items() if name not in papers}
    print("Start with these:")
    _print_recipes(own)
    print("\nThe papers' recipes:")
    _print_recipes(papers)


def _print_recipes(descriptions: Mapping[str, str]) -> None:
    rows = [[name, description.splitlines()[0]] for name, description in descriptions.items()]
    print_table(["", ""], rows, text_columns=2)


COMMAND = Command(
    "recipes",
    "List the built-in recipes, or print the settings of one.",
    _add_arguments,
    _run,
    takes_extensions=False,
    tunes_process=False,
)
