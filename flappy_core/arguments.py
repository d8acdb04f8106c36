"""An environment's arguments in a form that JSON, YAML and msgpack all give back unchanged.

What those would change, such as a tuple or a number as a key, is stored as `{"$python": its literal}`. What has no
literal is stored as `{"$passed": its type}`, and has to be passed again.
"""

import ast
import copy
import math
from pathlib import Path
from typing import Any

import numpy as np

from flappy_core.codec import DTYPES
from flappy_core.errors import InputError

_PLAIN_DEPTH = 3  # a settings file refuses deeper ones
_LONGEST_LITERAL = 20_000


def stored_form(value: Any) -> Any:
    if _is_plain(value, _PLAIN_DEPTH):
        return value
    try:
        form = _tagged(value)
    except (TypeError, RecursionError):
        form = {}
    return form if form and len(str(form)) <= _LONGEST_LITERAL else {"$passed": type(value).__name__}


def must_be_passed(form: Any) -> bool:
    return isinstance(form, dict) and form.keys() == {"$passed"}


def restored(form: Any) -> Any:
    """A new value each time, since an environment may change what it is given."""
    if not (isinstance(form, dict) and "$python" in form):
        return copy.deepcopy(form)
    try:
        value, kind = ast.literal_eval(form["$python"]), form.get("as")
        if kind is None or kind == "path":
            return Path(value) if kind else value
        array = np.array(value, kind if kind in DTYPES else "no dtype")
        return array.reshape(form["shape"]) if "shape" in form else array[()]
    except (ValueError, TypeError, SyntaxError, RecursionError, OverflowError):
        raise InputError(f"env_kwargs has {form!r:.80}, which is not a stored value") from None


def _is_plain(value: Any, depth: int) -> bool:
    kind = type(value)
    if kind in (list, dict):
        keys_are_text = kind is list or all(type(key) is str for key in value)
        items = value if kind is list else value.values()
        return depth > 0 and keys_are_text and all(_is_plain(item, depth - 1) for item in items)
    if kind in (int, float):
        return abs(value) < 2**63 if kind is int else math.isfinite(value)
    return value is None or kind in (bool, str)


def _tagged(value: Any) -> dict[str, Any]:
    if isinstance(value, Path):
        return {"$python": repr(str(value)), "as": "path"}
    if (type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype.str in DTYPES:
        if value.size > _LONGEST_LITERAL:
            return {}
        shape = {"shape": list(value.shape)} if isinstance(value, np.ndarray) else {}
        return {"$python": _literal(value.tolist()), "as": value.dtype.str} | shape
    return {"$python": _literal(value)}


def _literal(value: Any) -> str:
    kind = type(value)
    if kind is dict:
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    if kind is list:
        return f"[{', '.join(map(_literal, value))}]"
    if kind is tuple:
        return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    if kind is set and value:
        return "{" + ", ".join(sorted(map(_literal, value))) + "}"
    if kind is float and not math.isnan(value):
        return repr(value).replace("inf", "1e999")
    if value is None or kind in (bool, int, str, bytes):
        return repr(value)
    raise TypeError
