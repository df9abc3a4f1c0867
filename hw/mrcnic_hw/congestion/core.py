"""The owner of each QP's congestion state."""

from mrcnic_hw.congestion.nscc import Nscc as Congestion

__all__ = ["Congestion"]
