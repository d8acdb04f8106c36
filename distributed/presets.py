"""Defaults that depend on the game or the engine, and the recipes."""

from typing import Any

from actors.games.settings import kind_of

Values = dict[str, Any]

# Real PLE steps one game at a time, so messages are small and each transition is used more.
_REAL_PLE: Values = {"actor.games": 1, "flow.message": 2048, "flow.samples_per_insert": 8, "replay.warmup": 10_000}

_GAMES: dict[str, Values] = {
    "flappy": {},
    "bars": {},
    "gymnasium": {},
}

RECIPES: dict[str, Values] = {}


def with_presets(given: Values) -> Values:
    """The game's defaults, then the recipe, then what the user gave."""
    chosen = RECIPES.get(str(given.get("recipe")), {}) | given
    values = (
        _GAMES[kind_of(chosen.get("env", "flappy"))] | (_REAL_PLE if chosen.get("engine") == "ple" else {}) | chosen
    )
    if "until" not in given and (values.get("target_score") is not None):
        values["until"] = "score"
    elif "until" not in values and str(values.get("frame_stack", 1)) != "1":
        values["until"] = "score"  # a policy with memory cannot be proved
    return values
