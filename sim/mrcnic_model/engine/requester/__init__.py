"""Decides what to send and when (MRC 7.4 and 8.3), and completes the work."""

from .owner import Requester
