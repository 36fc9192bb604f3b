"""From a recipe to checked, typed settings."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxdepth.data.loader_settings import DataSettings
from jaxdepth.methods.setup import EncoderSettings
from jaxdepth.methods.term import Choice, Term
from jaxdepth.models.spec import NetworkSpec
from jaxdepth.runtime.errors import InputError, unknown
from jaxdepth.runtime.settings import Values, check, nest
from jaxdepth.training.config import schema
from jaxdepth.training.config.recipe_dict import Statement, statement_of
from jaxdepth.training.config.run import OptimizerSettings, RunSettings


class Settings(Values):
    """The value of every setting that a run's parts have, by dotted key."""

    @property
    def run(self) -> RunSettings:
        """The settings of the run as a whole."""
        return self.of(RunSettings)

    @property
    def optimizer(self) -> OptimizerSettings:
        """The settings around the optimiser."""
        return self.of(OptimizerSettings)

    @property
    def data(self) -> DataSettings:
        """The settings of the loader."""
        return self.of(DataSettings)

    @property
    def terms(self) -> dict[str, Term]:
        """The terms whose weight is not 0, by their keys under `loss.`."""
        return schema.weighted_terms(self)

    @property
    def network(self) -> NetworkSpec:
        """What the depth network is built from."""
        encoder = self.of(EncoderSettings)
        return NetworkSpec(
            encoder=encoder.name,
            decoder=self["decoder.name"],
            decoder_settings=self.of_choice(schema.DECODER),
            architecture=encoder.architecture,
            lora=encoder.lora,
        )

    def of_choice(self, choice: Choice) -> Any:
        """Return the dataclass of the keys that a choice has brought."""
        return self.of(choice.settings_for(self[choice.key]), choice.group)

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as nested dictionaries, as a record stores them."""
        return nest(dict(sorted(self.items())))


def read_settings(config: ConfigDict | Mapping[str, Any] | Statement) -> Settings:
    """Check a recipe, and give each key that it leaves out its default.

    Raises:
        InputError: naming the first key that is unknown or has a bad value.
    """
    statement = config if isinstance(config, Statement) else statement_of(config)
    stated = statement.values
    _check_choices(statement)
    known = schema.known_keys(stated)
    for key, value in stated.items():
        if key not in known:
            raise unknown_key(key, stated)
        check(key, value, known[key].hint)
    if not schema.weighted_terms(stated):
        raise InputError("Every term has the weight 0. Set one, such as loss.labels=1.")

    values = {}
    left_out_at_zero = schema.weights_and_chances()
    for key, declaration in schema.active_keys(stated).items():
        value = stated.get(key, declaration.default)
        if value is None:
            raise InputError(f"{key} has no default. Give it a value.")
        if value or key not in left_out_at_zero:
            values[key] = float(value) if isinstance(declaration.default, float) else value
    return Settings(values)


def unknown_key(key: str, values: Mapping[str, Any]) -> InputError:
    """Return the error for a key that no part declares."""
    error = unknown("key", key, schema.known_keys(values))
    adder = {"loss": "add_term", "augment": "add_augmentation"}.get(key.partition(".")[0])
    if adder:
        return InputError(f"{error} If it is your own, register it with `extend.{adder}`.")
    return error


def search_ranges(config: ConfigDict) -> dict[str, tuple[float, float]]:
    """Return the limits of each setting that its term offers for a search, unless it is stated."""
    settings = read_settings(config)
    stated = statement_of(config).values
    ranges: dict[str, tuple[float, float]] = {}
    for term in settings.terms.values():
        ranges |= term.search_ranges(settings)
    return {key: limits for key, limits in ranges.items() if key not in stated}


def _check_choices(statement: Statement) -> None:
    """Refuse an unknown choice, and a key of the user's that belongs to another choice."""
    for choice in schema.choices():
        name = schema.chosen_name(choice, statement.values)
        own_keys = schema.keys_of_choice(choice, name)
        strays = statement.chosen & (schema.keys_of_all_choices(choice).keys() - own_keys.keys())
        if strays:
            takes = ", ".join(key.rpartition(".")[2] for key in own_keys) or "no keys of its own"
            raise InputError(f"{min(strays)} has no meaning for {name}, which takes {takes}.")
