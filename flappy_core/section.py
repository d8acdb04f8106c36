"""The base of every role's settings."""

import re
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def setting(default: Any, description: str, **bounds: Any) -> Any:
    return Field(default, description=description, **bounds)


def _expand_exponent(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        number = Decimal(value)
    except InvalidOperation:
        return value
    return number if number.is_finite() and number.adjusted() < 30 else value


def split_list(value: Any) -> Any:
    if value == "none":
        return []
    return value.strip("[]()").replace(",", " ").split() if isinstance(value, str) else value


def clean_reference(text: str) -> str:
    """People type a module as its file, too."""
    module, colon, name = text.strip().partition(":")
    if colon and module.endswith(".py"):
        module = module.removeprefix("./").removesuffix(".py").replace("/", ".")
    return module + colon + name


def _check_reference(text: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*|python/.+", text := clean_reference(text)):
        raise ValueError("must be MODULE:NAME, with a module that is installed or in the current folder")
    return text


Reference = Annotated[str, AfterValidator(_check_reference)]
"""The name of a class or a function of the user's."""
Whole = Annotated[int, BeforeValidator(_expand_exponent)]
"""An integer that may be typed as 1e6."""

Listed = BeforeValidator(split_list)
"""Lets a tuple be typed as `64,64` or `64 64`."""
