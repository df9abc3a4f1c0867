"""Credit-based flow control for each class, after UEC 1.0 section 5.2."""

from mrcnic_hw.link.cbfc.end import Credits, tap_fields

__all__ = ["Credits", "tap_fields"]
