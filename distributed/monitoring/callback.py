"""The user's callback, which sees each row of metrics and may end the run."""

from collections.abc import Callable
from typing import Any

RowCallback = Callable[[dict[str, Any]], object]


class Callback:
    """A callback that raises also ends the run cleanly, so that a slip in it costs no training."""

    def __init__(self, function: RowCallback | None) -> None:
        self._function = function
        self.reason: str | None = None
        """Why it has ended the run."""
        self.error: BaseException | None = None

    def __call__(self, row: dict[str, Any]) -> None:
        if self._function is None or self.error is not None:
            return
        try:
            if self._function(row):
                self.reason = "the callback asked for it"
        except BaseException as error:  # sys.exit() too
            self.reason, self.error = f"the callback raised {type(error).__name__}", error
