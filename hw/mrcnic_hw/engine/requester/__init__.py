"""The sending half of a QP: window, segmentation, loss detection and resending (MRC 6.2, 7.4, 8.3)."""
