"""The owners of `docs/roce.md`, which a NIC has only if it is built with `roce`."""

from .option import RoceOption

__all__ = ["RoceOption"]
