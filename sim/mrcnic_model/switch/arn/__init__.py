"""Routing notifications."""

from .notifier import Heard, Notifier
