"""The NIC: one engine, and a lane for each port or for several slow ones."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from mrcnic_hw.abi.commands import ARGUMENTS, EV, QP_CONTEXT, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import NIC_REGISTERS, identity_of, nic_registers
from mrcnic_hw.abi.roce import ROCE_REGISTERS
from mrcnic_hw.congestion.core import Congestion
from mrcnic_hw.engine.dispatch import Dispatch
from mrcnic_hw.engine.ledger import Ledger
from mrcnic_hw.engine.paths.core import Paths
from mrcnic_hw.engine.replies import Replies
from mrcnic_hw.engine.requester.core import Requester
from mrcnic_hw.engine.segmenter import Segmenter
from mrcnic_hw.host.commands import CommandFork
from mrcnic_hw.host.completer import Completer
from mrcnic_hw.host.completions import Completions
from mrcnic_hw.host.fetcher import Fetcher
from mrcnic_hw.host.intake import Intake, SendRegions
from mrcnic_hw.lanes.discards import Discards
from mrcnic_hw.lanes.receive import ReceiveLane
from mrcnic_hw.lanes.sharing import Merger, Splitter, gather, scatter
from mrcnic_hw.lanes.transmit import TransmitLane
from mrcnic_hw.lib.axi import Axi, AxiLite, Beat
from mrcnic_hw.lib.fifo import forward, queued
from mrcnic_hw.lib.layout import copy_fields, layout_of
from mrcnic_hw.lib.registers import RegisterFile
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.link.core import Edge
from mrcnic_hw.link.outlet import Outlet
from mrcnic_hw.messages import TIME_BITS, argument
from mrcnic_hw.transports.mrc.endpoint import Endpoint
from mrcnic_hw.transports.mrc.responder.core import Responder
from mrcnic_hw.transports.rc.option import RoceOption

_SEND_SIDE_OPS = {
    "fetcher": [Op.QUERY_QP],
    "intake": [],
    "requester": [Op.FAIL_QP, Op.QUERY_QP],
    "congestion": [Op.SET_CC_PROFILE],
    "paths": [Op.SET_EV, Op.DENY_EV, Op.QUERY_EV],
}
_RECEIVE_SIDE_OPS = {
    "dispatch": [Op.SET_REGION],
    "responder": [Op.FAIL_QP, Op.QUERY_QP, Op.TUNE_QP],
    "endpoint": [Op.PROBE_EV],
}


def _concerns(config: NicConfig) -> dict[str, Callable[[data.View], Value]]:
    """For each owner, whether it takes a command."""

    def takes(command: data.View, *, side: str, ops: list[Op]) -> Value:
        return (command.op == Op.SET_QP) & argument(command, QP_CONTEXT)[side] | command.op.matches(*ops)

    def lane_takes(command: data.View, *, ports: range) -> Value:
        own_ev = (command.op == Op.SET_EV) & argument(command, EV).port.matches(*ports)
        return takes(command, side="receive_side", ops=[]) | own_ev

    return {
        **{name: partial(takes, side="send_side", ops=ops) for name, ops in _SEND_SIDE_OPS.items()},
        **{name: partial(takes, side="receive_side", ops=ops) for name, ops in _RECEIVE_SIDE_OPS.items()},
        **{f"transmit{lane}": partial(lane_takes, ports=ports) for lane, ports in enumerate(config.lanes)},
        "send_regions": lambda command: command.op == Op.SET_REGION,
        "completions": lambda command: command.op == Op.SET_CQ,
    }


_SHARED_REGISTERS = (
    "control",
    "dscp",
    "address",
    "vlan",
    "backlog",
    "flow_control",
    "fabric",
    "events",
    "stall",
)
"""These, `time` and `up` go to every block that has a plain input of that name."""

QUIET_CYCLES = 15
"""Longer than any message spends in a queue between two blocks that are not busy."""


class Nic(wiring.Component):
    """An MRC 1.0 transport engine. docs/architecture.md has the picture.

    Members
    -------
    s_axil : In(AxiLite)
        Registers and doorbells.
    m_axi_ring : Out(Axi)
        Reads WQEs and writes completions.
    m_axi : Out(Axi), one per lane
        Reads and writes payload.
    s_axis, m_axis : frames without FCS, one stream per port
        `s_axis` is always ready, unless ports outrun the lane that they share.
        A frame on `m_axis` has no gaps. The frames of a port that long takes nothing are discarded.
    m_axis_pass : frames for the host's own stack, one stream per port
        Those that are not for the NIC, whole, unchanged and without gaps. One that finds the queue full is
        dropped and counted, so `tready` may be tied low.
    s_axis_pass : frames from the host's own stack, one stream per port
        Each is stored whole, and then sent unchanged between the NIC's own. It may have gaps.
    link_up : In
        Each port's carrier.
    time : In
        A free-running count of 128 ns, so that nothing in the NIC depends on the frequency of its clock.
    address : Out
        That register, for whatever answers ARP and neighbour solicitation.
    irq : Out
        High from a completion on an armed CQ until software acknowledges it.
    idle : Out
        Nothing moves and no timer runs: the clock may stop until the next input.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        self._transmit = [TransmitLane(config, lane) for lane in range(len(config.lanes))]
        self._receive = [ReceiveLane(config, lane) for lane in range(len(config.lanes))]
        self._outlets = [Outlet(config.data_bits, port) for port in range(config.ports)]
        shared = {lane: len(ports) for lane, ports in enumerate(config.lanes) if len(ports) > 1}
        self._blocks: dict[str, wiring.Component] = {
            "fetcher": Fetcher(config),
            "send_regions": SendRegions(config),
            "intake": Intake(config),
            "requester": Requester(config),
            "congestion": Congestion(config),
            "paths": Paths(config),
            "segmenter": Segmenter(config),
            **{f"transmit{lane}": half for lane, half in enumerate(self._transmit)},
            **{f"splitter{lane}": Splitter(config, ports) for lane, ports in shared.items()},
            **{f"merger{lane}": Merger(config, ports) for lane, ports in shared.items()},
            **{f"receive{lane}": half for lane, half in enumerate(self._receive)},
            **{f"edge{lane}": Edge(config, lane) for lane in range(len(config.lanes))},
            **{f"outlet{port}": outlet for port, outlet in enumerate(self._outlets)},
            **{f"discards{lane}": Discards(config) for lane in range(len(config.lanes))},
            "dispatch": Dispatch(config),
            "responder": Responder(config),
            "ledger": Ledger(config),
            "replies": Replies(config),
            "endpoint": Endpoint(config),
            "completer": Completer(config),
            "completions": Completions(config),
        }
        self._roce = RoceOption(config) if config.roce else None
        if self._roce:
            self._blocks |= self._roce.blocks
        self._steps: dict[str, list[Value]] = defaultdict(list)
        for block in self._blocks.values():
            if hasattr(block, "count"):
                for name in block.count.signature.members:
                    self._steps[name].append(getattr(block.count, name))
        self._registers = RegisterFile(
            nic_registers(config.roce), {name: len(steps) for name, steps in self._steps.items()}
        )

        self.taps: dict[str, Tap] = {}
        for block in self._blocks.values():
            self.taps |= getattr(block, "taps", {})
        # Last and a cycle late, so that every record that precedes it saw the register's old value.
        self.taps["registers"] = Tap.of(self._registers.taps["registers"].data.shape().members)

        memory, frames = Axi(config.address_bits, config.data_bits), stream.Signature(Beat(config.data_bits))
        passing = {"s_axis_pass": In(frames), "m_axis_pass": Out(frames)} if config.passthrough_bytes else {}
        super().__init__(
            {
                "s_axil": In(AxiLite()),
                "m_axi_ring": Out(memory),
                "m_axi": Out(memory).array(len(config.lanes)),
                "s_axis": In(frames).array(config.ports),
                "m_axis": Out(frames).array(config.ports),
                **{name: member.array(config.ports) for name, member in passing.items()},
                "link_up": In(config.ports),
                "time": In(TIME_BITS),
                "address": Out(layout_of(NIC_REGISTERS["address"])),
                "irq": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.registers = self._registers
        for name, block in self._blocks.items():
            m.submodules[name] = block
        if self._roce:
            self._roce.join(m, self._blocks)
        self._join_registers(m)
        self._join_commands(m)
        self._join_send_side(m)
        self._join_receive_side(m)
        for lane, ports in enumerate(self._config.lanes):
            self._join_lane(m, lane, ports)

        quiet, busy = Signal(range(QUIET_CYCLES + 1)), Signal()
        m.d.sync += busy.eq(Cat(block.busy for block in self._blocks.values()).any())
        with m.If(busy | self.s_axil.aw.valid | self.s_axil.b.valid):
            m.d.sync += quiet.eq(0)
        with m.Elif(~self.idle):
            m.d.sync += quiet.eq(quiet + 1)
        m.d.comb += self.idle.eq(quiet == QUIET_CYCLES)
        return m

    def _into(self, sink: stream.Interface) -> stream.Interface:
        """With `roce`, some streams first part for the two transports, or meet."""
        return self._roce.detour(sink) if self._roce else sink

    def _join_registers(self, m: Module) -> None:
        b, fields = self._blocks, self._registers.fields
        connect(m, flipped(self.s_axil), self._registers.bus)
        m.d.comb += [
            getattr(self._registers.count, name).eq(sum(steps)) for name, steps in self._steps.items()
        ]
        m.d.comb += [
            fields.identity.eq(NIC_REGISTERS["identity"].pack(**identity_of(self._config))),
            fields.links.up.eq(self.link_up),
            fields.links.stalled.eq(Cat(outlet.stalled for outlet in self._outlets)),
            *copy_fields(fields.report, b["requester"].report),
            *copy_fields(fields.report, b["responder"].report),
            fields.report.fetching.eq(b["fetcher"].fetching),
            b["requester"].enabled.eq(fields.control.enabled),
            *copy_fields(fields.ev_report, b["paths"].report),
            b["responder"].penalty.eq(fields.flow_control.penalty),
            b["endpoint"].link_up.eq(self.link_up),
            b["completions"].doorbell.p.arm.eq(fields.cq_doorbell.p.arm),
            *forward(fields.acknowledge, b["completions"].acknowledge),
            fields.interrupt.pending.eq(b["completions"].irq),
            self.irq.eq(b["completions"].irq),
            self.address.eq(fields.address),
        ]
        usable = self.link_up & ~fields.links.stalled & ~fields.fabric.denied_ports
        shared = {"time": self.time, "up": usable} | {
            name: getattr(fields, name) for name in _SHARED_REGISTERS
        }
        if self._roce:
            self._roce.join_registers(m, fields)
            shared |= {register.name: getattr(fields, register.name) for register in ROCE_REGISTERS}
        for block in b.values():
            for name, value in shared.items():
                if name in block.signature.members and not isinstance(getattr(block, name), stream.Interface):
                    m.d.comb += getattr(block, name).eq(value)

        written, tap = self._registers.taps["registers"], self.taps["registers"]
        m.d.sync += [tap.valid.eq(written.valid), tap.data.eq(written.data)]
        for doorbell, sink, queue in (
            (fields.send_doorbell, b["fetcher"].doorbell, "qp"),
            (fields.receive_doorbell, self._into(b["responder"].doorbell), "qp"),
            (fields.cq_doorbell, b["completions"].doorbell, "cq"),
        ):
            m.d.comb += [sink.p.index.eq(doorbell.p.index), sink.p[queue].eq(doorbell.p.queue)]
            m.d.comb += [sink.valid.eq(doorbell.valid), doorbell.ready.eq(sink.ready)]

    def _join_commands(self, m: Module) -> None:
        takers = _concerns(self._config)
        fields = self._registers.fields
        if self._roce:
            takers = self._roce.concerns(takers, fields.qp_transport)
        m.submodules.commands = fork = CommandFork(takers)
        written = fields.command
        m.d.comb += [
            *copy_fields(fork.command.payload, written.payload),
            *(fork.command.p[record.name].eq(getattr(fields, record.name)) for record in ARGUMENTS),
            fork.command.valid.eq(written.valid),
            written.ready.eq(fork.command.ready),
        ]
        for name in takers:
            connect(m, getattr(fork, name), self._blocks[name].command)

    def _join_send_side(self, m: Module) -> None:
        b = self._blocks
        requester, intake, completer = b["requester"], b["intake"], b["completer"]
        m.d.comb += requester.overfilled.eq(b["paths"].overfilled)
        connect(m, b["fetcher"].memory, flipped(self.m_axi_ring).read)
        connect(m, b["completions"].memory, flipped(self.m_axi_ring).write)
        for source, sink in (
            (b["fetcher"].wqes, b["send_regions"].wqes),
            (b["send_regions"].checked, intake.wqes),
            (intake.store, b["segmenter"].store),
            (intake.outline, requester.outlines),
            (intake.outline, completer.outline),
            (intake.posted, requester.posted),
            (requester.signals, b["congestion"].signals),
            (b["congestion"].windows, requester.windows),
            (requester.packets, b["paths"].packets),
            (requester.feedback, b["paths"].feedback),
            (requester.arrived, b["paths"].arrived),
            (b["paths"].reach, requester.reach),
            (b["paths"].routed, b["segmenter"].packets),
            (requester.retirements, completer.retire),
            (completer.completions, b["completions"].send),
            (b["paths"].events, b["completions"].paths),
            (completer.freed, b["fetcher"].freed),
        ):
            connect(m, source, self._into(sink))

    def _join_receive_side(self, m: Module) -> None:
        b = self._blocks
        requester, responder, ledger = b["requester"], b["responder"], b["ledger"]
        # Where lanes hold few packets, frames come too slowly for one kind to delay the other.
        depth = 16 if self._config.lane_packets > 2 else 0
        m.d.comb += forward(
            queued(m, "reply_queue", b["dispatch"].replies, depth), self._into(requester.replies)
        )
        m.d.comb += forward(
            queued(m, "request_queue", b["dispatch"].requests, depth), self._into(responder.requests)
        )
        for source, sink in (
            (requester.failures, responder.failed),
            (responder.failures, requester.failed),
            (responder.entries, ledger.entries),
            (responder.replies, b["replies"].responder),
            (ledger.replies, b["replies"].ledger),
            (b["dispatch"].nacks, b["replies"].dispatch),
            (ledger.completions, b["completions"].receive),
            (ledger.unplaced, responder.unplaced),
            (b["completions"].overflow, responder.overflow),
            (b["dispatch"].endpoint, b["endpoint"].packets),
            (b["endpoint"].peers, b["paths"].peers),
            (b["endpoint"].returned, requester.returned),
            (b["endpoint"].events, b["completions"].endpoint),
        ):
            connect(m, source, self._into(sink))

    def _join_lane(self, m: Module, lane: int, ports: range) -> None:
        b, transmit, receive = self._blocks, self._transmit[lane], self._receive[lane]
        own = slice(ports.start, ports.stop)
        gather(m, b["segmenter"].requests[own], transmit.requests)
        gather(m, b["replies"].lanes[own], transmit.replies)
        m.d.comb += b["replies"].crowded[own].eq(transmit.crowded.replicate(len(ports)))
        gather(m, b["endpoint"].lanes[own], transmit.endpoint)
        verdicts = b["verdicts"].lanes if self._roce else b["responder"].verdicts
        discards = b[f"discards{lane}"]
        gather(m, verdicts[own], discards.judged)
        gather(m, b["dispatch"].fates[own], discards.fates)
        connect(m, discards.verdicts, receive.verdicts)
        m.d.comb += b["dispatch"].brimming[own].eq(receive.brimming.replicate(len(ports)))
        scatter(m, transmit.read_errors, transmit.read_errors.p.port, b["requester"].read_errors[own])
        scatter(m, receive.packets, receive.port, b["dispatch"].packets[own])
        scatter(m, receive.written, None, b["ledger"].written[own])
        connect(m, transmit.memory, flipped(self.m_axi[lane]).read)
        connect(m, receive.memory, flipped(self.m_axi[lane]).write)

        edge = b[f"edge{lane}"]
        connect(m, transmit.frames, edge.from_lane)
        connect(m, edge.to_lane, receive.frames)
        m.d.comb += receive.member.eq(edge.member)
        if self._config.passthrough_bytes:
            m.d.comb += [edge.judged.eq(receive.count.rx_frames), edge.foreign.eq(receive.count.rx_foreign)]
            connect(m, flipped(self.s_axis_pass[ports[0]]), edge.from_host)
            connect(m, edge.to_host, flipped(self.m_axis_pass[ports[0]]))

        outgoing, incoming, room = [edge.outgoing], [edge.incoming], 1
        if len(ports) > 1:
            splitter, merger = b[f"splitter{lane}"], b[f"merger{lane}"]
            connect(m, transmit.started, splitter.started)
            connect(m, edge.outgoing, splitter.frames)
            connect(m, merger.frames, edge.incoming)
            connect(m, merger.ended, receive.ended)
            m.d.comb += transmit.backed_up.eq(splitter.room == 0)
            # A flood of replies keeps the ports' queues full, and requests must still reach the lane.
            room = splitter.room | transmit.flooded.replicate(len(ports))
            outgoing, incoming = splitter.ports, merger.ports
        m.d.comb += b["paths"].room[own].eq(Mux(transmit.room, room, 0))
        for port, source, sink in zip(ports, outgoing, incoming, strict=True):
            outlet, carrier = self._outlets[port], self.link_up[port]
            if self._roce:
                source = self._roce.through_port(m, port, source, self.s_axis[port], carrier)
            m.d.comb += outlet.carrier.eq(carrier)
            connect(m, source, outlet.i)
            connect(m, outlet.o, flipped(self.m_axis[port]))
            connect(m, flipped(self.s_axis[port]), sink)
