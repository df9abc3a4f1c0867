"""Credit flow control for each class. Times are in ticks, may have fractions, and do not wrap."""

from .end import Core, Credits

__all__ = ["Core", "Credits"]
