"""The state that the protocols define, as the model expects an owner's `_state` tap to show it."""

from collections import deque
from collections.abc import Callable
from operator import attrgetter, lshift
from typing import Any

from .inputs import Input
from .taps import TapLayout, TapLayouts, unpacker

STATE = "_state"
_CONTROLLERS = "cc_"
PROTOCOL_STATE = frozenset(
    (
        # A requester's (MRC table 7-4, 7.4.2 and 8.3).
        *("status", "next_psn", "acked_psn", "outstanding", "mpr", "acked_msn", "retries", "rnr_retries"),
        *("cwnd", "inflight", "rate", "peer_ports", "paused", "refusals"),
        # When its timers are due. The model takes a late visit as it comes, so only these show a wrong time.
        *("timer_start", "alarm", "ripe_at", "horizon", "due"),
        # A responder's (MRC table 7-5).
        *("cack_psn", "expected_psn", "span", "unsacked", "ooo_count", "rcvd_bytes", "unsacked_bytes"),
        *("prev_ar", "msn", "rqmsn"),
        # Of the two ends of a UET context.
        *("clear", "newest", "phase", "tries", "open"),
        *("wanted", "granted"),
        # A CQ's.
        *("produced", "consumed"),
    )
)
"""Whatever else a row holds is one implementation's own, and shows only in frames and memory accesses."""


def ev_state(penalty: int, bad: int, denied: int, **_: int) -> str:
    """MRC 9.3.1."""
    return "DENIED" if denied else "ASSUMED_BAD" if bad else "SKIP" if penalty else "GOOD"


class ExpectedStates:
    """Notes the model's row after each input, and compares it when the RTL shows its own.

    A congestion controller defines its own state, so `whole` compares every field that its two halves share.
    A row is compared as one number, and the model's fields are not cut to the RTL's widths.
    """

    def __init__(self, layout: TapLayout, *, whole: bool) -> None:
        self._fields = {name.removeprefix("state."): place for name, place in layout.items()}
        self._whole = whole
        self._get: Callable[[Any], tuple[int, ...]] | None = None
        self.rows: deque[tuple[Input, int, tuple[int, ...]]] = deque()
        """What made each row, and its number and fields, oldest first."""

    def expect(self, state: Any, cause: Input) -> None:
        get = self._get or self._choose(state)
        self.rows.append((cause, state.row, get(state)))

    def take(self, shown: int) -> bool:
        """Take the oldest row, if there is one and the RTL shows the same."""
        if not self.rows:
            return False
        shown = (shown & self._mask) - ((shown & self._signs) << 1)
        if is_same := sum(map(lshift, self.rows[0][2], self._offsets)) == shown:
            self.rows.popleft()
        return is_same

    def difference(self, shown: int) -> tuple[Input, int, str, int, int]:
        """Take the oldest row, which differs: its cause, its number, the field, and both its values."""
        cause, row, values = self.rows.popleft()
        rtl = unpacker(self._fields)(shown)
        pairs = zip(self._fields, values, strict=False)
        return next((cause, row, name, rtl[name], int(value)) for name, value in pairs if rtl[name] != value)

    def _choose(self, state: Any) -> Callable[[Any], tuple[int, ...]]:
        names = {"row", *(dir(state) if self._whole else PROTOCOL_STATE)}
        fields = self._fields = {name: at for name, at in self._fields.items() if name.split(".")[0] in names}
        self._offsets = [offset for offset, _, _ in fields.values()]
        self._mask = sum((1 << width) - 1 << offset for offset, width, _ in fields.values())
        self._signs = sum((signed << width) >> 1 << offset for offset, width, signed in fields.values())
        self._get = attrgetter(*fields, "row")  # A tuple, even of one field.
        return self._get


def expected_states(taps: TapLayouts) -> dict[str, ExpectedStates]:
    """For those taps that show anything to compare."""
    return {
        tap: ExpectedStates(layout, whole=tap.startswith(_CONTROLLERS))
        for tap, layout in taps.items()
        if tap.endswith(STATE)
        and (tap.startswith(_CONTROLLERS) or any(f"state.{name}" in layout for name in PROTOCOL_STATE))
    }
