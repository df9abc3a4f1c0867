"""The receiving half of a QP: the window, placement, SACKs and ACKs (MRC 6.3, 7.5)."""
