"""A command-line flag for every setting."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Literal, NoReturn, get_args, get_origin

from pydantic import Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from distributed.options.recipes import Values
from distributed.options.resolve import fields, nearest
from flappy_core.errors import InputError
from flappy_core.section import Whole

_SPECIAL: dict[str, tuple[list[str], dict[str, Any]]] = {
    "wrappers": (["--wrapper", "--wrappers"], {"action": "append", "metavar": "MODULE:NAME"}),
    "encoder": (["--encoder"], {"metavar": "MODULE:NAME"}),
    "loss": (["--loss"], {"metavar": "MODULE:NAME"}),
    "init_from": (["--init-from"], {"metavar": "POLICY"}),
}


class Parser(argparse.ArgumentParser):
    """Reports a mistake as one line, with the nearest flag."""

    def __init__(self, prog: str, description: str | None, **options: Any) -> None:
        super().__init__(prog, description=description, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(message)

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        flags = [flag.lstrip("-") for flag in self._option_string_actions]
        spelled = []
        for argument in arguments:
            if argument.startswith("--") and argument != "--":
                flag, equals, value = argument.partition("=")
                flag = flag.replace("_", "-")
                if flag[2:] not in flags:
                    hint = nearest(flag[2:], flags)
                    self.error(f"unknown flag {flag}. " + (f"Did you mean --{hint}?" if hint else "See --help."))
                argument = flag + equals + value
            spelled.append(argument)
        return self.parse_args(spelled)

    def add_settings(self, names: Iterable[str], show_defaults: bool = True) -> None:
        known, groups = fields(), {}
        for name in names:
            section = name.rpartition(".")[0] or "settings"
            if section not in groups:
                groups[section] = self.add_argument_group(section)
            field, flag = known[name], name.replace("_", "-")
            shown = f" [{show(field.default)}]" if show_defaults and field.default not in (None, {}) else ""
            options: dict[str, Any] = {"dest": f"setting:{name}", "default": argparse.SUPPRESS}
            help_text = f"{field.description}{shown}".replace("%", "%%")
            flags, shape = _SPECIAL.get(name, ([f"--{flag}"], _shape(field)))
            groups[section].add_argument(*flags, help=help_text, **options, **shape)
            if field.annotation is bool:
                negated = f"{section}.no-{flag.partition('.')[2]}" if "." in name else f"no-{flag}"
                self.add_argument(f"--{negated}", action="store_false", help=argparse.SUPPRESS, **options)


def whole(least: int) -> Callable[[str], int]:
    """The type of a flag that is not a setting, and takes an integer as settings do."""

    def read(text: str) -> int:
        try:
            return TypeAdapter(Annotated[Whole, Field(ge=least, lt=2**63)]).validate_python(text)
        except ValidationError:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}") from None

    return read


def _shape(field: FieldInfo) -> dict[str, Any]:
    kinds = [field.annotation, *get_args(field.annotation)]
    if field.annotation is bool:
        return {"nargs": "?", "const": True, "metavar": "true|false"}
    if choices := next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), None):
        return {"metavar": "|".join(choices)}
    if "tuple" in str(field.annotation):
        return {"nargs": "*", "metavar": "N"}
    return {"metavar": "TEXT" if str in kinds else "N"}


def show(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(str, value)) or "none"
    return "none" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def given_settings(namespace: argparse.Namespace) -> Values:
    """The settings that were typed, and no others."""
    values = {}
    for key, value in vars(namespace).items():
        if key.startswith("setting:"):
            values[key.removeprefix("setting:")] = " ".join(value) if isinstance(value, list) else value
    if "env_kwargs" in values:
        from distributed.options.settings_file import parse

        try:
            values["env_kwargs"] = parse(values["env_kwargs"], typed=True)
        except InputError as error:
            raise InputError(f"--env-kwargs: {error}") from None
    return values
