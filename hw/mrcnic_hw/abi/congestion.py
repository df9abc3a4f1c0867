"""What a congestion controller is told and answers, and the settings that every one has."""

from collections.abc import Set
from enum import IntEnum
from typing import ClassVar, NamedTuple

from mrcnic_hw.abi.settings import Settings, setting

RATE_BITS = 21


class SignalKind(IntEnum):
    SACK = 0
    PROBE_ANSWER = 1
    TRIM = 2
    NACK = 3
    LOSS = 4
    LAST_HOP_TRIM = 5
    SENT = 6
    CNP = 7
    TIMER = 8


class Terms(NamedTuple):
    """What a transport does for its controllers."""

    enforces: str
    """A `window` or a `rate`."""
    tells: Set[SignalKind]
    tells_if_asked: Set[SignalKind]
    telemetry_bits: int = 0
    """What an acknowledgement echoes of the switches' state."""
    credit_bits: int = 0
    """The width of a sender's demand and of a receiver's grant."""


_OTHERS = {SignalKind.SENT, SignalKind.CNP, SignalKind.TIMER}
TERMS = {
    "mrc": Terms("window", set(SignalKind) - _OTHERS, {SignalKind.SENT, SignalKind.TIMER}),
    "rc": Terms("rate", {SignalKind.SENT, SignalKind.CNP}, {SignalKind.TIMER}),
}


class ControllerSettings(Settings):
    """A profile of a controller. The class also says what the controller needs of a transport."""

    controls: ClassVar[str]
    """A `window` or a `rate`."""
    asks_for: ClassVar[tuple[SignalKind, ...]] = ()
    """The signals that it needs, beside those that its transport always gives."""

    enabled: bool = setting(
        "Otherwise the window stays at its largest, and no rate is limited.", bits=1, default=True, key=None
    )

    @classmethod
    def objection(cls, transport: str) -> str:
        """Why the controller does not suit that transport. Empty if it does."""
        terms, name = TERMS[transport], transport.upper()
        if cls.controls != terms.enforces:
            return f"it sets a {cls.controls}, and {name} enforces a {terms.enforces}"
        untold = [kind.name for kind in cls.asks_for if kind not in {*terms.tells, *terms.tells_if_asked}]
        return f"it asks for {untold[0]}, which {name} never signals" if untold else ""


class RateSettings(ControllerSettings):
    """What every controller of a rate has."""

    controls = "rate"
