"""Settings as YAML. Values stay text until their setting's type reads them, so `1e-4` and `010` mean what they say."""

import ast
import re
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from distributed.options.recipes import Values
from distributed.options.resolve import flatten
from distributed.options.settings import PLACES, Settings
from flappy_core.errors import InputError
from flappy_core.storage.files import reading
from flappy_core.user_code import UserCode

MOST_CHARACTERS = 50_000  # PyYAML takes up to a second over as many
_TUPLE = re.compile(r"\((?:[^()\n]|\([^()\n]*\))*\)(?=\s*[,:\]}])")
_WRITTEN_BESIDE = {"config.yaml": ("summary.json", "policy.msgpack", "checkpoints"), "best.yaml": ("sweep.json",)}


class _Loader(yaml.SafeLoader):
    """For an environment's arguments, which have no declared types: YAML that also takes `1e-4` and `(2, 1)`."""

    def fetch_flow_collection_start(self, token: Any) -> None:
        _check_depth(self.flow_level, self.line)  # scanning slows with the square of the depth
        super().fetch_flow_collection_start(token)

    def scan_plain(self) -> yaml.ScalarToken:
        """Inside braces, YAML would end `(2, 1)` at its comma."""
        found = _TUPLE.match(self.prefix(1000)) if self.flow_level and self.peek() == "(" else None
        if not found:
            return super().scan_plain()
        start = self.get_mark()
        self.forward(found.end())
        return yaml.ScalarToken(found[0], True, start, self.get_mark())


class _Dumper(yaml.SafeDumper):
    def analyze_scalar(self, scalar: str) -> Any:
        analysis = super().analyze_scalar(scalar)
        if scalar.startswith("("):  # or it would be read as a tuple
            analysis.allow_flow_plain = analysis.allow_block_plain = False
        return analysis


for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?[\d.]+[eE][-+]?\d+$"), "-+0123456789.")


def with_config(path: Path | str | None, given: Values) -> Values:
    """`given` over the settings in a file. One that a run or a sweep wrote does not count as naming its code."""
    if path is None:
        return given
    values, file = read_settings(path), Path(path).expanduser().resolve()
    if any(file.with_name(name).exists() for name in _WRITTEN_BESIDE.get(file.name, ())):
        UserCode().permit({name: value for name, value in values.items() if name not in given})
    return values | given


def read_settings(path: Path | str, most: int = MOST_CHARACTERS) -> Values:
    with reading(path), Path(path).expanduser().open(encoding="utf-8-sig") as file:
        text = file.read(most + 1)
    try:
        document = parse(text, most=most)
        if not isinstance(document, dict | None):
            raise InputError("expected lines of the form 'setting: value'")
        return flatten(document or {})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse(text: str, typed: bool = False, most: int = MOST_CHARACTERS) -> Any:
    if len(text) > most:
        raise InputError(f"settings can be at most {most:,} characters long")
    try:
        node = yaml.compose(text.replace("\N{NO-BREAK SPACE}", " "), _Loader)  # as pasted from a web page
        if node is not None and _room_left(node, most, depth=0) < 0:
            raise InputError(f"settings can be at most {most:,} characters long, with their aliases written out")
        return None if node is None else _value(node, typed)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = " (indent with spaces, not tabs)" if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{line}{error.problem}{hint}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"not YAML ({str(error).splitlines()[0]})") from None


def _check_depth(depth: int, line: int) -> None:
    if depth > 6:
        raise InputError(f"line {line + 1}: nested too deeply")


def _room_left(node: yaml.Node, room: int, depth: int) -> int:
    _check_depth(depth, node.start_mark.line)
    if isinstance(node, yaml.ScalarNode):
        return room - max(len(node.value), 1)
    for inner in chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value:
        if (room := _room_left(inner, room, depth + 1)) < 0:
            break
    return room - 1


def _value(node: yaml.Node, typed: bool) -> Any:
    if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
        raise InputError(f"line {node.start_mark.line + 1}: tags such as {node.tag} are not settings")
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, typed) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        mapping = {}
        for key, item in node.value:
            is_number = typed and key.tag.endswith((":int", ":float"))
            if (
                name := _value(key, typed)
                if is_number or (typed and str(key.value).startswith("("))
                else str(key.value)
            ) in mapping:
                raise InputError(f"line {key.start_mark.line + 1}: {name} is given twice")
            mapping[name] = _value(item, typed or name in ("env_kwargs", "env-kwargs"))
        return mapping
    if typed and isinstance(node, yaml.ScalarNode) and not node.style and node.value.startswith("("):
        with suppress(ValueError, SyntaxError, TypeError):
            return ast.literal_eval(node.value)
    if node.tag.endswith(":null") or (typed and node.tag.endswith((":int", ":float", ":bool"))):
        try:
            return _Loader("").construct_object(node)
        except (ValueError, KeyError):
            pass
    return node.value


def settings_text(settings: Settings) -> str:
    return yaml.dump(settings.model_dump(mode="json", exclude=set(PLACES)), Dumper=_Dumper, sort_keys=False)
