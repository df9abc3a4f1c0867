"""The trimming switch of `docs/switch.md`, without time."""

from .model import SwitchModel
from .pauses import Pause
from .ports import Queued
