"""`jaxdepth recipes`."""

from argparse import ArgumentParser, Namespace

from jaxdepth.cli.command import Command
from jaxdepth.cli.output import print_table


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", nargs="?", metavar="RECIPE", help="print this one's settings")


def _run(arguments: Namespace) -> None:
    from jaxdepth.training.config.recipes import recipe, shown_settings

    if arguments.recipe:
        for key, value in shown_settings(recipe(arguments.recipe)).items():
            print(f"{key}={value}")
    else:
        _print_list()


def _print_list() -> None:
    """Print each recipe's name and its first line, with the papers' recipes last."""
    from jaxdepth.training.config.recipes import built_in_recipes, paper_recipes

    rows = [[name, text.splitlines()[0]] for name, text in built_in_recipes().items()]
    from_papers = paper_recipes()
    print("Start with these:")
    print_table(["", ""], [row for row in rows if row[0] not in from_papers], text_columns=2)
    print("\nThe papers' recipes:")
    print_table(["", ""], [row for row in rows if row[0] in from_papers], text_columns=2)


COMMAND = Command(
    "recipes",
    "List the built-in recipes, or print the settings of one.",
    _add_arguments,
    _run,
    takes_extensions=False,
    tunes_process=False,
)
