"""Long work is a generator that yields the share done, so that its caller can show that, pause it or drop it."""

from collections.abc import Callable, Generator


def finish[T](work: Generator[float, None, T], progress: Callable[[float], None] | None = None) -> T:
    try:
        while True:
            share = next(work)
            if progress:
                progress(share)
    except StopIteration as finished:
        return finished.value
