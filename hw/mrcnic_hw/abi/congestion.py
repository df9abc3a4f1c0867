"""What a congestion controller is told and answers, and the settings that every one has."""

from enum import IntEnum
from itertools import chain
from typing import ClassVar, NamedTuple

from mrcnic_hw.abi.settings import Settings, setting
from mrcnic_hw.abi.transports import TRANSPORTS

RATE_BITS = 21
BUILT_IN = ("nscc", "dcqcn")
MOST_PLUGINS = 6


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
    START = 9
    """A requester asks for a new QP's rate. The base class answers, and no rule is told."""
    CREDIT = 10


class Signals(NamedTuple):
    always: tuple[SignalKind, ...]
    if_asked: tuple[SignalKind, ...]


SIGNALS = {
    "window": Signals(tuple(SignalKind)[: SignalKind.SENT], (SignalKind.SENT, SignalKind.TIMER)),
    "rate": Signals((SignalKind.SENT, SignalKind.CNP), (SignalKind.TIMER,)),
}
"""What the controllers of each are told."""


class ControllerSettings(Settings):
    """A profile of a controller. The class also says what the controller needs of a transport."""

    controls: ClassVar[str]
    """A `window` or a `rate`."""
    asks_for: ClassVar[tuple[SignalKind, ...]] = ()
    """The signals that it needs, beside those that its transport always gives."""
    reads_tags: ClassVar[bool] = False
    """Its QPs' writes get a CSIG tag, and its SACKs' signals have the `telemetry` that is echoed."""

    enabled: bool = setting(
        "Otherwise the window stays at its largest, and no rate is limited.", bits=1, default=True, key=None
    )

    @property
    def first_cwnd_bytes(self) -> int:
        return 0

    @classmethod
    def objection(cls, transport: str) -> str:
        """Why the controller does not suit that transport. Empty if it does."""
        if cls.controls != (enforced := TRANSPORTS[transport].enforces):
            return f"it sets a {cls.controls}, and {transport.upper()} enforces a {enforced}"
        untold = [kind.name for kind in cls.asks_for if kind not in chain(*SIGNALS[cls.controls])]
        return f"it asks for {untold[0]}, which {transport.upper()} never signals" if untold else ""


class RateSettings(ControllerSettings):
    """What every controller of a rate has."""

    controls = "rate"
