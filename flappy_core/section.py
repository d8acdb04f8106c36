"""The base of every role's settings."""

from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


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


def _split(value: Any) -> Any:
    return value.strip("[]()").replace(",", " ").split() if isinstance(value, str) else value


Whole = Annotated[int, BeforeValidator(_expand_exponent)]
"""An integer that may be typed as 1e6."""

Listed = BeforeValidator(_split)
"""Lets a tuple be typed as `64,64` or `64 64`."""
