"""Action masks: reading one as environments give it, and picking the best legal action."""

from typing import Any, Literal

import numpy as np

from flappy_core.spec import Column, ObservationSpec

MASK_KEY = "action_mask"
MaskSource = Literal["observation", "info", "method"]


def mask_columns(spec: ObservationSpec) -> list[Column]:
    """Those of the observation that hold its mask. A `MultiDiscrete` action's may have one for each of its parts."""
    return [column for column in spec.columns if column.path[:1] == (MASK_KEY,)]


def part_places(choices: np.ndarray) -> np.ndarray:
    """For each combination of a `MultiDiscrete` action, where its parts lie in a mask that lists part after part."""
    numbers = (parts := choices.reshape(len(choices), -1).astype(np.int64)) - parts[0]
    counts = numbers[-1] + 1
    return numbers + np.cumsum(counts) - counts


def read_masks(given: Any, actions: int, choices: np.ndarray | None) -> np.ndarray:
    """As (..., actions) booleans. Raises ValueError, with what was given and what is needed."""
    places = None if choices is None else part_places(choices)
    if places is not None and isinstance(given, tuple) and all(map(np.ndim, given)):  # as `MultiDiscrete.sample` takes
        given = np.concatenate(given, axis=-1)
    masks = np.asarray(given)
    if masks.dtype.kind not in "biuf" or (masks.dtype.kind != "b" and not ((masks == 0) | (masks == 1)).all()):
        raise ValueError(f"{given!r:.60}, which must hold only 1 for a legal action and 0 for an illegal one")
    masks, width = masks.astype(np.bool_), masks.shape[-1] if masks.ndim else 0
    if places is not None and width == places[-1, -1] + 1:
        return np.asarray(masks[..., places].all(-1))
    if width != actions:
        by_part = "" if places is None else f", or {places[-1, -1] + 1} for their parts"
        raise ValueError(f"shape {masks.shape}, where the actions need {actions} values{by_part}")
    return masks


def legal_values(values: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """(actions, N) values with minus infinity for what (N, actions) masks forbid."""
    return values if masks is None else np.where(masks.T, values, np.float32(-np.inf))


def best_action(values: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
    """A tie goes to the lowest. numpy's argmax is slow for two rows."""
    values = legal_values(values, masks)
    return (values[1] > values[0]).astype(np.int64) if len(values) == 2 else values.argmax(0)
