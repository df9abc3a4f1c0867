"""The blocks that `roce` adds to a NIC, and how they are joined to the rest."""

from collections.abc import Callable, Mapping
from functools import partial

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import connect

from mrcnic_hw.abi.commands import QP_CONTEXT, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.congestion.dcqcn import Dcqcn
from mrcnic_hw.host.completer import Completer
from mrcnic_hw.lanes.sharing import scatter
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.link.pfc import PauseIn, PauseOut
from mrcnic_hw.messages import Messages, argument
from mrcnic_hw.protocol import is_rc
from mrcnic_hw.transports.mrc.responder.state import EntryKind, entry
from mrcnic_hw.transports.rc.junctions import Merge, Verdicts, steer
from mrcnic_hw.transports.rc.receiver import RcReceiver
from mrcnic_hw.transports.rc.sender import RcSender

Concern = Callable[[data.View], Value]

_MRC_OWNERS = ("requester", "congestion", "paths", "responder", "endpoint")
_QUESTIONS = (Op.FAIL_QP, Op.QUERY_QP)


class RoceOption:
    """RC's owners stand beside MRC's, which know nothing of them.

    The NIC joins its blocks as it always does, but asks `detour` for each sink. Where the transports part or
    meet, it is given another.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        messages, ports = Messages(config), range(config.ports)
        merged = {
            "packets": messages.routed_packet,
            "entries": entry(config),
            "sends": messages.completion,
            "freed": messages.index,
        }
        # The pauses come last, so that every tap of their cycle saw them as they were.
        self.blocks: dict[str, wiring.Component] = {
            "rc_sender": RcSender(config),
            "dcqcn": Dcqcn(config),
            "rc_completer": Completer(config),
            "rc_receiver": RcReceiver(config),
            "verdicts": Verdicts(config),
            **{f"merged_{name}": Merge(f"merged_{name}", shape) for name, shape in merged.items()},
            **{f"pause_out{port}": PauseOut(config.data_bits, port) for port in ports},
            **{f"pause_in{port}": PauseIn(config.data_bits, port) for port in ports},
        }
        self._rc_qps = Signal(config.qps, name="rc_qps")
        """Which QPs were last enabled as RC."""
        self._detours: list[tuple[stream.Interface, stream.Interface]] = []

    def detour(self, sink: stream.Interface) -> stream.Interface:
        return next((other for replaced, other in self._detours if replaced is sink), sink)

    def concerns(self, takers: Mapping[str, Concern], transport: data.View) -> dict[str, Concern]:
        """Which commands each owner takes, RC's among them."""

        def own(command: data.View, *, takes: Concern, rc: bool) -> Value:
            enabling = (command.op == Op.SET_QP) & argument(command, QP_CONTEXT).enabled
            asking = command.op.matches(*_QUESTIONS)
            return takes(command) & ~(
                enabling & (transport.rc != rc) | asking & (self._is_rc(command.index) != rc)
            )

        def takes(command: data.View, *, side: str, ops: tuple[Op, ...]) -> Value:
            return (command.op == Op.SET_QP) & argument(command, QP_CONTEXT)[side] | command.op.matches(*ops)

        of_rc = {
            "rc_sender": partial(takes, side="send_side", ops=_QUESTIONS),
            "dcqcn": partial(takes, side="send_side", ops=()),
            "rc_receiver": partial(takes, side="receive_side", ops=(*_QUESTIONS, Op.SET_REGION)),
        }
        return {
            **takers,
            **{name: partial(own, takes=takers[name], rc=False) for name in _MRC_OWNERS},
            **{name: partial(own, takes=concern, rc=True) for name, concern in of_rc.items()},
        }

    def join(self, m: Module, b: Mapping[str, wiring.Component]) -> None:
        """Call it before the NIC joins anything."""
        sender, receiver, completer = b["rc_sender"], b["rc_receiver"], b["rc_completer"]
        for source, sink in (
            (b["intake"].outline, sender.outlines),
            (b["intake"].outline, completer.outline),
            (sender.signals, b["dcqcn"].signals),
            (b["dcqcn"].limits, sender.limits),
            (sender.retirements, completer.retire),
            (sender.failures, receiver.failed),
            (receiver.failures, sender.failed),
        ):
            connect(m, source, sink)
        for name, source, sink in (
            ("packets", sender.packets, b["segmenter"].packets),
            ("entries", receiver.entries, b["ledger"].entries),
            ("sends", completer.completions, b["completions"].send),
            ("freed", completer.freed, b["fetcher"].freed),
        ):
            merge = b[f"merged_{name}"]
            connect(m, source, merge.rc)
            connect(m, merge.o, sink)
            self._detours.append((sink, merge.mrc))
        for mrc, rc in (
            (b["requester"].posted, sender.posted),
            *(
                (getattr(b["responder"], n), getattr(receiver, n))
                for n in ("doorbell", "unplaced", "overflow")
            ),
        ):
            sink, to_rc = self._part(m, mrc, rc)
            m.d.comb += to_rc.eq(self._is_rc(sink.p.qp))
        sink, to_rc = self._part(m, b["requester"].replies, sender.replies)
        m.d.comb += to_rc.eq(is_rc(sink.p.opcode))
        self._join_receivers(m, b)
        self._join_lanes(m, b)

    def join_registers(self, m: Module, fields: wiring.PureInterface) -> None:
        """Call it once the NIC has driven `report` for MRC."""
        command, sender, asked_rc = fields.command, self.blocks["rc_sender"], Signal()
        with m.If(command.valid & (command.p.op == Op.SET_QP) & fields.qp_context.enabled):
            m.d.sync += self._is_rc(command.p.index).eq(fields.qp_transport.rc)
        with m.If(command.valid & (command.p.op == Op.QUERY_QP)):
            m.d.sync += asked_rc.eq(self._is_rc(command.p.index))
        m.d.comb += fields.roce_report.built.eq(1)
        with m.If(asked_rc):
            m.d.comb += [
                *(fields.report[name].eq(0) for name, _ in fields.report.shape() if name != "fetching"),
                *copy_fields(fields.report, sender.report),
                *copy_fields(fields.report, self.blocks["rc_receiver"].report),
                fields.roce_report.rate.eq(sender.rate),
            ]

    def through_port(
        self, m: Module, port: int, outgoing: stream.Interface, received: stream.Interface, carrier: Value
    ) -> stream.Interface:
        """Watch what a port receives, and return what it is to send."""
        pause_in, pause_out = self.blocks[f"pause_in{port}"], self.blocks[f"pause_out{port}"]
        m.d.comb += [pause_in.beat.eq(received.payload), pause_in.taken.eq(received.valid & received.ready)]
        m.d.comb += pause_in.carrier.eq(carrier)
        connect(m, outgoing, pause_out.i)
        return pause_out.o

    def _is_rc(self, qp: Value) -> Value:
        return self._rc_qps.bit_select(qp[: (self._config.qps - 1).bit_length()], 1)

    def _part(
        self, m: Module, mrc: stream.Interface, rc: stream.Interface
    ) -> tuple[stream.Interface, Signal]:
        sink, to_rc = steer(m, mrc, rc)
        self._detours.append((mrc, sink))
        return sink, to_rc

    def _join_receivers(self, m: Module, b: Mapping[str, wiring.Component]) -> None:
        """Both take from one stream, so payloads are placed in the order in which they took them."""
        verdicts, entries = b["verdicts"], b["merged_entries"]
        steered, to_rc = steer(m, b["responder"].requests, b["rc_receiver"].requests)
        sink = steered.signature.create(path=("requests",))
        self._detours.append((b["responder"].requests, sink))
        m.d.comb += [
            steered.payload.eq(sink.payload),
            steered.valid.eq(sink.valid & verdicts.held.ready),
            sink.ready.eq(steered.ready & verdicts.held.ready),
            to_rc.eq(sink.p.known & is_rc(sink.p.packet.opcode)),
            verdicts.held.payload.eq(to_rc),
            verdicts.held.valid.eq(sink.valid & sink.ready & sink.p.packet.held),
        ]
        for port in range(self._config.ports):
            connect(m, b["responder"].verdicts[port], verdicts.mrc[port])
            connect(m, b["rc_receiver"].verdicts[port], verdicts.rc[port])

        placed, sides = verdicts.placed, (entries.mrc, entries.rc)
        placing = [side.p.kind == EntryKind.PLACED for side in sides]
        next_placed = Mux(placed.valid, 1 << placed.payload, 0)
        m.d.comb += [
            entries.allowed.eq(~Cat(placing) | next_placed),
            placed.ready.eq((Cat(placing) & Cat(side.valid & side.ready for side in sides)).any()),
        ]

    def _join_lanes(self, m: Module, b: Mapping[str, wiring.Component]) -> None:
        sender = b["rc_sender"]
        m.d.comb += sender.room.eq(b["paths"].room)
        for lane, ports in enumerate(self._config.lanes):
            transmit = b[f"transmit{lane}"]
            scatter(m, transmit.returned, transmit.returned.p.port, sender.returned[ports.start : ports.stop])
            for number, port in enumerate(ports):
                paused = b[f"pause_in{port}"].paused
                m.d.comb += [sender.paused[port].eq(paused), transmit.paused[number].eq(paused)]
                m.d.comb += b[f"pause_out{port}"].crowded.eq(b[f"receive{lane}"].pausing)
