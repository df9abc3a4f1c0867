"""A flow while it runs."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mrcnic.backends.base import SinkReport
from mrcnic.run.buffers import Buffer
from mrcnic.scenario.plan import Flow
from mrcnic_firmware import Status, Write


def immediate_count(flow: Flow) -> int:
    """How many of a flow's writes are WriteIMMs. One at its end tells the receiver that all has arrived.

    UET's header data vouches for its own write alone.
    """
    is_awaited = flow.recv_done_trigger is not None
    return flow.write_count if flow.immediate or (is_awaited and flow.transport == "uet") else int(is_awaited)


@dataclass(eq=False, slots=True)
class Transfer:
    index: int
    flow: Flow
    """Once it has started, with the connection that it took."""
    pattern: int = 0
    """The seed of its payload."""
    buffers: tuple[Buffer, Buffer] | None = None
    """Its source and sink, from when its first write is posted until a while after it has ended."""
    report: SinkReport | None = None
    """What its sink held, once that is settled."""
    start_ns: float | None = None
    finish_ns: float | None = None
    status: Status = Status.OK
    completed: int = 0
    received: int = 0
    wrong_immediate: str | None = None
    """The first that was not the one due."""
    whole: "Transfer | None" = None
    """The flow of which it is one QP's share, from `offset` on."""
    offset: int = 0
    shares: Sequence["Transfer"] = ()

    def split(self) -> Sequence["Transfer"]:
        """What the channels are to carry: itself, unless its flow is shared among several QPs."""
        if not self.flow.further_connections or not self.flow.bytes:
            return [self]
        self.shares = [Transfer(self.index, flow, whole=self, offset=at) for at, flow in self.flow.shares()]
        return self.shares

    def once_sent(self) -> "Transfer | None":
        """It has finished. Returns its whole flow, if that now has."""
        if (whole := self.whole) is None:
            return self
        is_last = all(share.finish_ns is not None for share in whole.shares)
        if whole.finish_ns is not None or (self.status is Status.OK and not is_last):
            return None
        whole.finish_ns, whole.status = self.finish_ns, self.status
        return whole

    def once_received(self) -> "Transfer | None":
        """Its last immediate has come. Returns its whole flow, if that was the flow's last."""
        whole = self.whole or self
        whole.wrong_immediate = whole.wrong_immediate or self.wrong_immediate
        return whole if whole.all_received else None

    @property
    def all_received(self) -> bool:
        if self.shares:
            return all(share.all_received for share in self.shares)
        return self.received == immediate_count(self.flow)

    @property
    def over(self) -> bool:
        return self.finish_ns is not None and (self.status is not Status.OK or self.all_received)

    def writes(self, source: Buffer, sink: Buffer) -> Iterator[Write]:
        """The buffers are those of its whole flow."""
        plain = self.flow.write_count - immediate_count(self.flow)
        local, remote = source.address + self.offset, sink.address + self.offset
        for number, (offset, length) in enumerate(self.flow.writes()):
            yield Write(
                length=length,
                local_address=local + offset,
                local_key=source.key,
                remote_address=remote + offset,
                remote_key=sink.key,
                immediate=None if number < plain else zlib.crc32(b"%d/%d" % (self.index, number)),
                wr_id=self.index,
            )
