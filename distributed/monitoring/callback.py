"""The user's callback, which sees each row of metrics and may end the run."""

from collections.abc import Callable
from typing import Any

RowCallback = Callable[[dict[str, Any]], object]


class Callback:
    """A callback that raises also ends the run cleanly, so that a slip in it costs no training."""

    def __init__(self, function: RowCallback | None) -> None:
        self._function, self.stopped = function, False
        self.error: Exception | None = None

    def __call__(self, row: dict[str, Any]) -> None:
        if self._function is None or self.error is not None:
            return
        try:
            self.stopped |= bool(self._function(row))
        except Exception as error:
            self.stopped, self.error = True, error
