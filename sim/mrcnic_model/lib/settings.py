"""What software has written: registers, and the arguments of commands."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from mrcnic_hw.abi.commands import EV, QP_CONTEXT
from mrcnic_hw.abi.records import Record

from .fields import Fields


@lru_cache(maxsize=1024)
def fields_of(record: Record, packed: int) -> Fields:
    return Fields(**record.unpack(packed))


def reset_fields(record: Record) -> Fields:
    return fields_of(record, record.pack())


def peer_address(context: Fields) -> bytes:
    """A QP's peer, as it stands in an IP header."""
    address: bytes = context.remote_ip.to_bytes(16)
    return address if context.ipv6 else address[-4:]


@lru_cache(maxsize=1024)
def joined_fields(*packed: tuple[Record, int]) -> Fields:
    return Fields(**{name: value for record, bits in packed for name, value in record.unpack(bits).items()})


UNUSED_QP = reset_fields(QP_CONTEXT)
UNUSED_EV = reset_fields(EV)

State = TypeVar("State")


class QpTable(dict[int, State]):
    """One state for each QP. A QP that is not enabled gets its own only when something reaches it."""

    def __init__(self, start: Callable[[int, Fields], State]) -> None:
        self._start = start
        self._contexts: dict[int, Fields] = {}

    def __missing__(self, qp: int) -> State:
        state = self[qp] = self._start(qp, self._contexts.get(qp, UNUSED_QP))
        return state

    def load(self, qp: int, context: Fields) -> State:
        """Start a QP afresh."""
        self._contexts[qp] = context
        self.pop(qp, None)
        return self[qp] if context.enabled else self._start(qp, context)
