"""`jaxdepth recipes`."""

from argparse import Namespace

from jaxdepth.training.config.recipes import built_in_recipes, flatten, recipe


def run(arguments: Namespace) -> None:
    if arguments.recipe:
        for key, value in flatten(recipe(arguments.recipe).to_dict()).items():
            print(f"{key}={value}")
    else:
        for name, description in built_in_recipes().items():
            print(f"{name:20}{description.splitlines()[0]}")
