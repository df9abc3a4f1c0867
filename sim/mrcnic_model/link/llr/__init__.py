"""Link layer retry: go-back-N over one link. Times are in ticks, may have fractions, and do not wrap."""

from .end import Departure, Retry

__all__ = ["Departure", "Retry"]
