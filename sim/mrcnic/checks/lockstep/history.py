"""The inputs that a checker saw last. They are kept as they came, and put into words only at a mismatch."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from enum import Enum
from itertools import takewhile
from typing import Any

from mrcnic.checks.failure import Moment
from mrcnic.checks.words import show_bytes, show_frame, show_packet
from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.rings import SEND_WQE
from mrcnic_model import wire
from mrcnic_model.lib.settings import Fields
from mrcnic_model.lib.wqes import Wqe

from .inputs import Input
from .mismatch import Mismatch

_SHOWN_OWN, _SHOWN_FROM_PINS = 4, 2
_LONGEST = 300
_CODES = {"syndrome": wire.Syndrome, "nack_reason": wire.NackReason, "trim_reason": wire.NackReason}
_ALWAYS_SHOWN = ("qp", "psn", "port", "index")


def explained(mismatch: Mismatch, cause: Input | None, recent: Iterable[Input]) -> Mismatch:
    """Adds its cause, and what came before that: to the same block for the same QP, and to the pins."""
    earlier = list(
        takewhile(lambda each: each is not cause and (not cause or each.cycle <= cause.cycle), recent)
    )
    from_pins = [each for each in earlier if each.taker is None]
    own = [
        each
        for each in earlier
        if each.taker is not None
        and (not cause or cause.taker in (None, each.taker))
        and (mismatch.qp is None or _qp_of(each.message) in (None, mismatch.qp))
    ]
    mismatch.causes = [_moment(cause)] if cause else []
    shown = [*from_pins[-_SHOWN_FROM_PINS:], *own[-_SHOWN_OWN:]]
    mismatch.before = [_moment(each) for each in sorted(shown, key=lambda each: each.cycle)]
    return mismatch


def _qp_of(message: Any) -> int | None:
    return message.index if getattr(message, "op", None) is Op.SET_QP else getattr(message, "qp", None)


def _moment(entry: Input) -> Moment:
    taker, name, message, sampled = entry.taker, entry.name, entry.message, entry.sampled
    what = name if taker is None else f"{taker} took `{name}`"
    if isinstance(message, bytes):
        what += f": {show_frame(message)}"
    elif message is not None:
        text = _show(message)
        what += f": {text[:_LONGEST]}{'...' * (len(text) > _LONGEST)}"
    if seen := sampled and _show_fields({each.name: getattr(sampled, each.name) for each in fields(sampled)}):
        what += f", seeing {seen}"
    return Moment(entry.cycle, what)


def _show(value: Any) -> str:
    if isinstance(value, wire.Packet):
        return f"<{show_packet(value)}>"
    if isinstance(value, bytes):
        return show_bytes(value)
    if isinstance(value, Enum):
        return str(value.name)
    if isinstance(value, dict | Fields):
        return _show_fields(value if isinstance(value, dict) else vars(value)).join("()")
    if is_dataclass(value):
        members = {each.name: _member(value, each.name) for each in fields(value)}
    elif hasattr(value, "_asdict"):
        members = value._asdict()
    elif isinstance(value, tuple | list):
        return ", ".join(map(_show, value)).join("()")
    else:
        return str(value) if isinstance(value, int | float | str | None) else type(value).__name__
    return f"{type(value).__name__}({_show_fields(members, _ALWAYS_SHOWN)})"


def _member(message: Any, name: str) -> Any:
    """Compiled code keeps a flag or an enumeration's member in a field for a number as just that number."""
    value = getattr(message, name)
    if isinstance(message, Wqe) and name == "fields":
        return SEND_WQE.from_bytes(message.raw)
    if name in _CODES:
        return next((code for code in _CODES[name] if code == value), value)
    return int(value) if isinstance(message, wire.Sack) and isinstance(value, bool) else value


def _show_fields(members: dict[str, Any], always: Iterable[str] = ()) -> str:
    """Without those that are zero."""
    return " ".join(
        f"{name}={value:#x}"
        if name.endswith(("address", "key")) and type(value) is int
        else f"{name}={_show(value)}"
        for name, value in members.items()
        if (value or isinstance(value, Enum) or name in always) and not callable(value)
    )
