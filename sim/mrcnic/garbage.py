"""Python's collector of cycles, for work that makes many objects and few cycles of them."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collecting_seldom(objects: int = 100_000) -> Iterator[None]:
    """Once for so many new objects, or with 0 never. Each collection may visit every object."""
    thresholds = gc.get_threshold()
    gc.set_threshold(objects)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def lasting() -> Iterator[None]:
    """For what lives as long as a command, such as modules. No collection visits it, now or later."""
    with collecting_seldom(0):
        yield
        gc.freeze()
