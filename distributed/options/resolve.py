"""Builds a run's settings from layers of `section.name: value`, and says in one line what is wrong with them."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from distributed.options.init_from import inherited_settings, read_source
from distributed.options.recipes import RECIPES, Values
from distributed.options.settings import Goal, Settings
from flappy_core.errors import InputError
from flappy_core.section import Section
from flappy_games.catalog import make_game
from flappy_games.settings import GameSettings

# In place of a game's defaults for its pictures.
_OWN_ENCODER: Values = {"network.cnn": "none", "network.layer_norm": False, "picture_size": None}
_BY_CNN: dict[str, Values] = {
    "nature": {"network.layers": (512,), "network.layer_norm": False, "picture_size": 84},
    "none": {"network.layer_norm": False},
}


def fields(model: type[Section] = Settings) -> dict[str, FieldInfo]:
    """Every setting by its dotted name."""
    found: dict[str, FieldInfo] = {}
    for name, field in model.model_fields.items():
        if isinstance(field.default, Section):
            found |= {f"{name}.{inner}": info for inner, info in fields(type(field.default)).items()}
        else:
            found[name] = field
    return found


SECTIONS = {name.partition(".")[0] for name in fields() if "." in name}


def nearest(name: str, names: Iterable[str]) -> str | None:
    """The closest of `names`, also where `name` lacks its section or has the wrong one."""
    names = list(names)
    by_ending = {known.rpartition(".")[2]: known for known in reversed(names)}
    if exact := by_ending.get(name.rpartition(".")[2]):
        return exact
    matches = difflib.get_close_matches(name.lower(), [*names, *by_ending], n=1, cutoff=0.55)
    return by_ending.get(matches[0], matches[0]) if matches else None


def flatten(nested: Mapping[str, Any]) -> Values:
    """Dotted names for a mapping that may use sections, dots, dashes or all three."""
    flat: Values = {}
    for key, value in nested.items():
        name = str(key).replace("-", "_")
        if isinstance(value, Section):
            value = value.model_dump(exclude_unset=True)
        if name in SECTIONS and not isinstance(value, Mapping | None):
            raise InputError(f"{name} is a section, with settings such as {nearest(name + '.', fields())}")
        inner = {f"{name}.{key}": item for key, item in (value or {}).items()} if name in SECTIONS else {name: value}
        for dotted, item in inner.items():
            if (dotted := dotted.replace("-", "_")) in flat:
                raise InputError(f"{dotted} is given twice")
            flat[dotted] = item
    return flat


def resolve(given: Mapping[str, Any], found: Values | None = None) -> Settings:
    """`found` are the game's `defaults_once_tried`."""
    values = with_defaults(flatten(given), found)
    settings = build(Settings, values)
    # A categorical head can be checked, but its rounding bound is too loose to wait for.
    if "until" not in values and (settings.why_unprovable() or settings.network.atoms > 1):
        return build(Settings, values | {"until": "score"})
    return settings


def with_defaults(given: Values, found: Values | None = None) -> Values:
    """The game's defaults, then those of the policy to start from, then the recipe, then what the user gave."""
    given = with_aliases(_with_nones(given, fields()))
    chosen = RECIPES.get(str(given.get("recipe")), {}) | given
    if chosen.get("init_from") is not None:
        chosen = overlaid(inherited_settings(read_source(chosen["init_from"]), chosen.get("env")), chosen)
    outline = build(_Outline, {name: chosen[name] for name in fields(_Outline) if name in chosen})
    game = make_game(outline)
    values = game.defaults(outline.serial, outline.until) | (found or {})
    values |= game.fine_tuning_defaults() if chosen.get("init_from") else {}
    if "network.cnn" in values:
        other = _OWN_ENCODER if chosen.get("encoder") else _BY_CNN.get(str(chosen.get("network.cnn")), {})
        values |= {name: value for name, value in other.items() if name in values}
        values |= {"replay.gigabytes": None} if "replay.capacity" in chosen else {}
    values |= game.categorical_defaults() if str(chosen.get("network.atoms", 1)) != "1" else {}
    values |= ({"network.layers": ()} if chosen.get("encoder") else {}) | chosen  # the heads go right on an encoder
    if "until" not in given and values.get("target_score") is not None:
        values["until"] = "score"
    return values


def with_aliases(given: Values) -> Values:
    """People look for Nature's network among the encoders."""
    return given | {"encoder": None, "network.cnn": "nature"} if given.get("encoder") == "nature" else given


def overlaid(stored: Values, given: Values) -> Values:
    """The environment's arguments merge, so that one can be changed or passed again without the others."""
    old, new = stored.get("env_kwargs"), given.get("env_kwargs")
    other_game = given.get("env") not in (None, stored.get("env"))
    merged = {"env_kwargs": old | new} if old and isinstance(new, dict) and not other_game else {}
    return stored | given | merged


class _Outline(GameSettings):
    """What a game's defaults depend on."""

    serial: bool = False
    until: Goal = "proof"


def spells_none(text: str) -> bool:
    return text.lower() in ("none", "null")


def _with_nones(values: Values, known: dict[str, FieldInfo]) -> Values:
    def is_none(name: str, value: Any) -> bool:
        optional = name in known and type(None) in get_args(known[name].annotation)
        return optional and isinstance(value, str) and spells_none(value)

    return {name: None if is_none(name, value) else value for name, value in values.items()}


def build[S: Section](model: type[S], values: Values) -> S:
    known = fields(model)
    nested: dict[str, Any] = {}
    for name, value in _with_nones(values, known).items():
        if name not in known:
            hint = nearest(name, known)
            raise InputError(f"unknown setting {name!r}. " + (f"Did you mean {hint}?" if hint else "See --help."))
        if isinstance(value, bool) and known[name].annotation is not bool:
            value = str(value)  # pydantic would take True for 1
        section, _, inner = name.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[inner] = value
    try:
        return model.model_validate(nested)
    except ValidationError as error:
        raise _explain(error, values) from None


def _explain(error: ValidationError, values: Values) -> InputError:
    first = error.errors()[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return cause
    name = ".".join(part for part in first["loc"] if isinstance(part, str))
    problem = first["msg"].removeprefix("Value error, ").replace("Input should", "must").split(", unable to")[0]
    value = values.get(name, first["input"])
    shown = "empty" if value is None else f"{value!r:.60}"
    return InputError(f"{name} ({shown}) {problem}" if problem.startswith("must") else f"{name} ({shown}): {problem}")
