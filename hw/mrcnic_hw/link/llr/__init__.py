"""Link layer retry: go-back-N over one link, after UEC 1.0 section 5.1."""

from mrcnic_hw.link.llr.end import TAP, Retry

__all__ = ["TAP", "Retry"]
