"""Says when a budget is spent. Training ends early enough for the last scores to fit in `max_seconds`."""

import math
import time
from collections.abc import Callable
from typing import Any

from distributed.control.pipeline import Counts
from distributed.options.settings import BUDGETS, Settings

_MOST_HELD_BACK = 0.15  # of max_seconds
_LEAST_CLOSING_SECONDS, _LEAST_CLOSING_SHARE = 1.0, 0.03


class Budgets:
    def __init__(self, settings: Settings, wall_seconds: Callable[[], float]) -> None:
        self._settings, self._wall_seconds = settings, wall_seconds
        self._max_seconds = settings.max_seconds or math.inf
        self._held_back = 0.0

    def hold_back(self, seconds: float) -> None:
        """What the last scores are expected to take."""
        self._held_back = min(seconds, _MOST_HELD_BACK * self._max_seconds) if self._settings.max_seconds else 0.0

    @property
    def training_left(self) -> float:
        return self._max_seconds - self._held_back - self._wall_seconds()

    def closing_deadline(self) -> float:
        """A run whose start-up took all of its time still gets a moment to be scored."""
        least = max(_LEAST_CLOSING_SECONDS, _LEAST_CLOSING_SHARE * self._max_seconds)
        return time.monotonic() + max(self._max_seconds - self._wall_seconds(), least)

    def spent(self, counts: Counts) -> dict[str, Any] | None:
        """The summary's fields, if one is."""
        used = counts._asdict() | {"wall_seconds": self._wall_seconds() + self._held_back}
        for budget, counter in BUDGETS.items():
            if (limit := getattr(self._settings, budget)) and used[counter] >= limit:
                return {"outcome": "budget", "budget": budget, "reason": f"{budget} ({limit:,.10g}) was reached"}
        return None
