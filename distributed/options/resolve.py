"""Builds a run's settings from layers of `section.name: value`, and says in one line what is wrong with them."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from distributed.options.presets import Values, with_presets
from distributed.options.settings import Settings
from flappy_core.errors import InputError
from flappy_core.section import Section

S = TypeVar("S", bound=Section)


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


def resolve(given: Mapping[str, Any]) -> Settings:
    return build(Settings, with_presets(flatten(given)))


def build(model: type[S], values: Values) -> S:
    known = fields(model)
    nested: dict[str, Any] = {}
    for name, value in values.items():
        if name not in known:
            hint = nearest(name, known)
            raise InputError(f"unknown setting {name!r}. " + (f"Did you mean {hint}?" if hint else "See --help."))
        if isinstance(value, bool) and known[name].annotation is not bool:
            value = str(value)  # pydantic would take True for 1
        if isinstance(value, str) and value.lower() in ("none", "null") and _is_optional(known[name]):
            value = None
        section, _, inner = name.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[inner] = value
    try:
        return model.model_validate(nested)
    except ValidationError as error:
        raise _explain(error, values) from None


def _is_optional(field: FieldInfo) -> bool:
    return type(None) in getattr(field.annotation, "__args__", ())


def _explain(error: ValidationError, values: Values) -> InputError:
    first = error.errors()[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return cause
    name = ".".join(part for part in first["loc"] if isinstance(part, str))
    problem = first["msg"].replace("Input should", "must").split(", unable to")[0]
    value = values.get(name, first["input"])
    shown = "empty" if value is None else f"{value!r:.60}"
    return InputError(f"{name} ({shown}) {problem}" if problem.startswith("must") else f"{name} ({shown}): {problem}")
