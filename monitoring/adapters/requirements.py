"""What an adapter refuses at once, before there is a training loop to protect."""

from collections.abc import Iterator
from contextlib import contextmanager


def check_interval(name: str, steps: int) -> None:
    if not isinstance(steps, int) or isinstance(steps, bool) or steps < 1:
        raise ValueError(f"{name} must be a whole number of steps, 1 or more; got {steps!r}")


@contextmanager
def importing(framework: str) -> Iterator[None]:
    """Names the remedy if the block finds the framework missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != framework:
            raise
        raise ModuleNotFoundError(
            f'This adapter needs {framework}. Install it, or in a clone of tapewatch run: pip install ".[frameworks]"',
            name=framework,
        ) from None
