"""The engine: the blocks that all transports share, and the junctions that join any number to them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, ShapeLike, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import connect
from amaranth.utils import ceil_log2, exact_log2

from mrcnic_hw.abi.commands import QP_CONTEXT, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.assembly import Assembly, Concern, Surroundings, receive_side
from mrcnic_hw.engine.dispatch import Dispatch
from mrcnic_hw.engine.ledger import Ledger
from mrcnic_hw.engine.replies import Replies
from mrcnic_hw.engine.segmenter import Segmenter
from mrcnic_hw.engine.sequencer import Sequencer
from mrcnic_hw.engine.transport import Transport
from mrcnic_hw.host.core import Host
from mrcnic_hw.lanes.core import Lane
from mrcnic_hw.lanes.sharing import gather, scatter
from mrcnic_hw.lib.bits import with_word
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.junctions import Merge, decode, steer
from mrcnic_hw.messages import Messages, argument
from mrcnic_hw.protocol import Operation


class Engine(Assembly):
    """It takes its transports' blocks among its own. docs/design/architecture.md has the picture."""

    def __init__(self, config: NicConfig, transports: Sequence[Transport]) -> None:
        super().__init__(config)
        self._transports, self._numbers = transports, range(len(transports))
        self._number_bits = ceil_log2(len(transports))
        self._of_qp = Signal(self._number_bits * config.qps, name="transport_of_qp")
        """The transport with which each QP was last enabled."""
        served: dict[Any, list[int]] = defaultdict(list)
        self._senders: dict[wiring.Component, list[int]] = defaultdict(list)
        """Each requester, and the transports that it serves."""
        for number, transport in enumerate(transports):
            self._senders[transport.requester].append(number)
            for part in filter(None, (transport.core, transport)):
                served[part].append(number)
        self._parts = list(served)
        for part, numbers in served.items():
            if shared := self.blocks.keys() & part.blocks:
                raise ValueError(f"two transports have a block named {min(shared)}")
            self.blocks |= part.blocks
            for name, takes in part.concerns.items():
                self.concerns[name] = partial(_own, numbers, takes)

        messages = Messages(config)
        self._merges: list[tuple[Merge, list[stream.Interface]]] = []
        self._packets = self._merge("packets", messages.addressed_packet, [t.packets for t in transports])
        self._retirements = self._merge(
            "retirements", messages.retire, [each.retirements for each in self._senders]
        )
        self._answers = self._merge("replies", messages.routed_reply, [t.replies for t in transports])
        self._events = self._merge("events", messages.event, [part.events for part in self._parts])
        self._region_ports = [t.regions for t in transports if t.regions]
        self.segmenter = self.add("segmenter", Segmenter(config))
        nacking = [
            Operation.NACK in each.headers.operations and number != config.in_band
            for number, each in enumerate(transports)
        ]
        self.dispatch = self.add(
            "dispatch", Dispatch(config, nacking, len(self._region_ports)), receive_side(Op.SET_REGION)
        )
        self.sequencer = self.add("sequencer", Sequencer(config, len(transports)))
        self.ledger = self.add("ledger", Ledger(config))
        self.replies = self.add("replies", Replies(config))

    def _merge(self, name: str, shape: ShapeLike, offered: list[stream.Interface | None]) -> stream.Interface:
        sources = [source for source in offered if source]
        merge = self.add(f"merged_{name}", Merge(f"merged_{name}", shape, len(sources)))
        self._merges.append((merge, sources))
        return merge.o

    def _serving(self, qp: Value) -> Value:
        return self._of_qp.word_select(self._row(qp), self._number_bits) if self._number_bits else Const(0)

    def _row(self, qp: Value) -> Value:
        return qp[: exact_log2(self.config.qps)]

    def join(self, m: Module, around: Surroundings, host: Host, lanes: Sequence[Lane]) -> None:
        registers = around.registers
        m.d.comb += [self.dispatch.fabric.eq(registers.fabric), self.replies.up.eq(around.usable)]
        for merge, sources in self._merges:
            m.d.comb += [forward(source, sink) for source, sink in zip(sources, merge.i, strict=True)]
        self._join_transports(m, around, host)
        self._join_shared_blocks(m, host)
        self._join_lanes(m, lanes)

    def follow(self, m: Module, command: stream.Interface, registers: wiring.PureInterface) -> None:
        """Fill in each command's transport, note each QP's, and have that of the QP last queried report."""
        about, asked = command.p, Signal(self._numbers)
        if len(self._numbers) > 1:
            m.d.comb += about.transport.eq(self._serving(about.index))
            named = decode(argument(about, QP_CONTEXT).transport, self.config.transport_codes)
            for number, is_named in enumerate(named):
                with m.If((about.op == Op.SET_QP) & is_named):
                    m.d.comb += about.transport.eq(number)
            with m.If(command.valid & _enables(about)):
                noted = with_word(self._of_qp, self._row(about.index), about.transport[: self._number_bits])
                m.d.sync += self._of_qp.eq(noted)
            with m.If(command.valid & (about.op == Op.QUERY_QP)):
                m.d.sync += asked.eq(about.transport)
        for transport, was_asked in zip(self._transports, decode(asked, self._numbers), strict=True):
            with m.If(was_asked):
                m.d.comb += transport.report(registers)

    def _join_transports(self, m: Module, around: Surroundings, host: Host) -> None:
        replies = self.dispatch.replies
        connect(m, self.dispatch.requests, self.sequencer.requests)
        m.d.comb += self.dispatch.ahead.eq(Cat(each.responder.ahead for each in self._transports).any())
        for part in self._parts:
            part.join(m, around)
        self._join_requesters(m, host)
        of_qps = (host.receive_doorbell, host.completions.overflow, self.ledger.unplaced)
        for transport, sequenced, own_replies, doorbell, overflow, unplaced in zip(
            self._transports,
            self.sequencer.responders,
            steer(m, replies, replies.p.transport, self._numbers),
            *(steer(m, source, self._serving(source.p.qp), self._numbers) for source in of_qps),
            strict=True,
        ):
            responder = transport.responder
            m.d.comb += forward(own_replies, transport.heard)
            connect(m, doorbell, responder.doorbell)
            connect(m, overflow, responder.overflow)
            connect(m, unplaced, responder.unplaced)
            connect(m, sequenced.requests, responder.requests)
            m.d.comb += sequenced.ahead.eq(responder.ahead)
            connect(m, responder.verdicts, sequenced.verdicts)
            connect(m, responder.entries, sequenced.entries)
            if transport.endpoint:
                connect(m, self.dispatch.endpoint, transport.endpoint.packets)
                connect(m, transport.endpoint.addresses, self.dispatch.addresses)
                connect(m, transport.endpoint.events, host.completions.endpoint)

    def _to_requesters(self, m: Module, source: stream.Interface, transport: Value) -> list[stream.Interface]:
        """One stream for each requester."""
        groups = list(self._senders.values())
        if len(groups) < len(self._numbers):
            transport = sum(Mux(transport.matches(*group), place, 0) for place, group in enumerate(groups))
        return steer(m, source, transport, range(len(groups)))

    def _join_requesters(self, m: Module, host: Host) -> None:
        posted = host.intake.posted
        parts = self._to_requesters(m, posted, self._serving(posted.p.qp))
        for requester, part in zip(self._senders, parts, strict=True):
            connect(m, host.intake.summary, requester.summaries)
            connect(m, part, requester.posted)

    def _join_shared_blocks(self, m: Module, host: Host) -> None:
        for port, guest in zip(self._region_ports, self.dispatch.guests, strict=True):
            connect(m, port, guest)
        connect(m, host.intake.store, self.segmenter.store)
        connect(m, self._packets, self.segmenter.packets)
        m.d.comb += host.fetcher.ended.eq(self.segmenter.ended)
        connect(m, self._retirements, host.completer.retire)
        connect(m, self._events, host.completions.paths)
        connect(m, self._answers, self.replies.responder)
        connect(m, self.dispatch.nacks, self.replies.dispatch)
        connect(m, self.sequencer.entries, self.ledger.entries)
        connect(m, self.ledger.replies, self.replies.ledger)
        connect(m, self.ledger.completions, host.completions.receive)

    def _join_lanes(self, m: Module, lanes: Sequence[Lane]) -> None:
        dispatch, verdicts = self.dispatch, self.sequencer.verdicts
        for lane in lanes:
            transmit, receive, judged, own = lane.transmit, lane.receive, lane.discards.judged, lane.own
            gather(m, self.segmenter.requests[own], transmit.requests)
            gather(m, self.replies.lanes[own], transmit.replies)
            scatter(m, receive.packets, receive.port, dispatch.packets[own])
            scatter(m, receive.written, None, self.ledger.written[own])
            m.d.comb += [
                self.replies.crowded[own].eq(transmit.crowded.replicate(len(lane.ports))),
                dispatch.brimming[own].eq(receive.brimming.replicate(len(lane.ports))),
                lane.discards.fates.valid.eq(Cat(fates.valid for fates in dispatch.fates[own]).any()),
                lane.discards.fates.payload.eq(dispatch.fates[own][0].payload),
                judged.payload.eq(verdicts.p.verdict),
            ]
            with m.If(verdicts.valid & (len(lanes) == 1 or verdicts.p.port.matches(*lane.ports))):
                m.d.comb += [judged.valid.eq(1), verdicts.ready.eq(judged.ready)]
            for endpoint in filter(None, (transport.endpoint for transport in self._transports)):
                gather(m, endpoint.lanes[own], transmit.endpoint)
            parts = self._to_requesters(m, transmit.returned, transmit.returned.p.transport)
            for (first, *_), part in zip(self._senders.values(), parts, strict=True):
                scatter(m, part, part.p.port, self._transports[first].unsent[own])


def _enables(command: data.View) -> Value:
    return (command.op == Op.SET_QP) & argument(command, QP_CONTEXT).enabled


def _own(numbers: list[int], takes: Concern, command: data.View) -> Value:
    """A `SET_QP` that disables a QP goes to every transport, so that all their tables get filled."""
    for_one = _enables(command) | command.op.matches(Op.FAIL_QP, Op.QUERY_QP)
    return takes(command) & (~for_one | command.transport.matches(*numbers))
