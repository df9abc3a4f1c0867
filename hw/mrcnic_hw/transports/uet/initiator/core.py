"""The initiator as one state owner."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import QP_CONTEXT, Op, QpState
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.rings import Event
from mrcnic_hw.abi.uet import MOST_CLOSES, UET_CONTEXT, Control, Phase
from mrcnic_hw.in_band import asks_credit
from mrcnic_hw.lib.layout import copy_fields, layout_of
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.serial import before
from mrcnic_hw.lib.timers import Timers
from mrcnic_hw.messages import TIME_BITS, Command, Messages, argument, counters, register_inputs
from mrcnic_hw.protocol import PSN_BITS, Operation
from mrcnic_hw.transports.uet.initiator import datapath
from mrcnic_hw.transports.uet.initiator.datapath import Datapath
from mrcnic_hw.transports.uet.initiator.replies import Replies
from mrcnic_hw.transports.uet.initiator.sending import Probes, Sending

_STEP_BITS = 7
"""So many bits of the time choose how far the next context's PSNs lie from this one's."""


class Initiator(wiring.Component):
    """Stand between the requester and the wire. Open each QP's context with its packets, and close it.

    A wire PSN's low 24 bits are the requester's, in every context. So the requester knows of none of them.

    Members
    -------
    context : In
        The second argument of `SET_QP`.
    link_up : In
        When it changes, the requester is told so for each QP, at two cycles a QP.
    packets : In
    addressed : Out
        Those, and control packets, for the segmenter.
    replies : In
    heard : Out
        Those, in the requester's terms.
    failed, overflow : In
    failures, events : Out
    """

    def __init__(self, config: NicConfig) -> None:
        self._config, messages = config, Messages(config)
        self._owner = Owner(
            "uet_initiator",
            rows=config.qps,
            state=datapath.state(config),
            settings=datapath.settings(config),
            sampled={"time": TIME_BITS, "qp": range(config.qps)},
        )
        self.taps = self._owner.taps
        super().__init__(
            {
                **register_inputs("uet"),
                "context": In(layout_of(UET_CONTEXT)),
                "enabled": In(1),
                "time": In(TIME_BITS),
                "link_up": In(config.ports),
                "command": In(stream.Signature(Command)),
                **dict.fromkeys(("failed", "overflow"), In(stream.Signature(messages.qp))),
                "packets": In(stream.Signature(messages.routed_packet)),
                "replies": In(stream.Signature(messages.dispatched_reply)),
                "addressed": Out(stream.Signature(messages.addressed_packet)),
                "heard": Out(stream.Signature(messages.received_reply)),
                "failures": Out(stream.Signature(messages.qp)),
                "events": Out(stream.Signature(messages.event)),
                "report": Out(layout_of(NIC_REGISTERS["uet_report"])),
                "count": counters("contexts_opened", "contexts_closed", "ghost_replies"),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner = self._owner
        d = Datapath(m, self._config, owner, self)
        m.submodules.timers = timers = Timers(self._config.qps, TIME_BITS)
        owner.offer("failed", self.failed, self.failed.p.qp)
        owner.offer("overflow", self.overflow, self.overflow.p.qp, when=d.room_to_tell)
        owner.offer(
            "timer", timers.visits, timers.visits.p.qp, when=d.room & d.room_to_tell if d.credited else d.room
        )
        reply = owner.offer("reply", self.replies, self.replies.p.qp, when=d.room & d.room_to_tell)
        walk, changed = self._follow_carrier(m)
        owner.offer("carrier", walk, walk.payload, when=d.room_to_tell)
        packet = owner.offer("packet", self.packets, self.packets.p.qp, when=d.room)
        command = owner.offer_command(self.command)
        installed = owner.install(m, argument(command, QP_CONTEXT), when=command.op == Op.SET_QP)
        m.d.comb += [
            *copy_fields(installed, self.context),
            self.events.p.event.eq(Event.QP_FAILED),
            owner.tap.data.time.eq(self.time),
            owner.tap.data.qp.eq(owner.next_row),
            timers.enabled.eq(self.enabled),
            timers.time.eq(self.time),
            timers.updates.valid.eq(owner.storing),
            timers.updates.p.qp.eq(owner.row),
            timers.updates.p.alarmed.eq(d.timed(owner.updated)),
            timers.updates.p.alarm.eq(d.state.alarm),
            self.busy.eq(owner.busy | timers.running | d.busy | walk.valid | changed),
        ]
        if d.credited:
            m.d.comb += installed.asks_credit.eq(asks_credit(self._config, argument(command, QP_CONTEXT)))
        probes = Probes(m, d, reply.band.offset)
        sending, replies = Sending(m, d, packet, probes), Replies(m, d, reply, probes)
        with owner.machine(m, quick={"packet": sending.take}):
            self._command_states(m, d)
            self._closing_states(m, d)
            sending.states()
            replies.states()
            d.states()
        return m

    def _follow_carrier(self, m: Module) -> tuple[stream.Interface, Value]:
        """Every QP in turn, after a change that leaves a port up; and whether a change waits."""
        walk = stream.Signature(range(self._config.qps)).create(path=("walk",))
        up = Signal.like(self.link_up, name="up", init=(1 << self._config.ports) - 1)
        changed = self.enabled & (self.link_up != up)
        with m.If(walk.ready):
            m.d.sync += [walk.payload.eq(walk.payload + 1), walk.valid.eq(~walk.payload.all())]
        with m.Elif(changed & ~walk.valid):
            m.d.sync += [up.eq(self.link_up), walk.valid.eq(self.link_up.any())]
        return walk, changed

    def _command_states(self, m: Module, d: Datapath) -> None:
        state, context = d.state, argument(self.command.p, QP_CONTEXT)
        with m.State("COMMAND"), m.Switch(self.command.p.op):
            with m.Case(Op.SET_QP):
                m.d.sync += [
                    state.eq(0),
                    state.status.eq(Mux(context.enabled, QpState.READY, QpState.RESET)),
                    state.use.eq(self.context.use),
                    state.clear.eq((self.context.psn_high.shift_left(PSN_BITS) | context.send_psn) - 1),
                    state.newest.eq(context.send_psn - 1),
                ]
                m.next = "IDLE"
            with m.Case(Op.TUNE_QP):
                m.next = "IDLE"
                with m.If(d.ready & (state.phase != Phase.CLOSED)):
                    d.leave()
            with m.Default():
                m.d.sync += [self.report.phase.eq(state.phase), self.report.closing.eq(state.tries.any())]
                m.next = "IDLE"
        wraps = Signal(name="wraps", reset_less=True)
        with m.State("FAILED"):
            m.d.sync += wraps.eq(state.newest < state.clear[:PSN_BITS])
            m.next = "IDLE"
            with m.If(d.ready):
                m.next = "GIVE_UP"
        with m.State("GIVE_UP"):  # On what is pending, so that the context closes as an idle one would.
            m.d.comb += d.events.i.valid.eq(1)
            m.d.sync += [state.status.eq(QpState.ERROR), state.idle.eq(state.phase != Phase.CLOSED)]
            m.d.sync += state.clear.eq(Cat(state.newest, state.clear[PSN_BITS:] + wraps))
            d.leave()
        with m.State("CARRIER"):
            m.d.comb += [d.heard.i.valid.eq(d.ready), d.heard.i.p.operation.eq(Operation.PROBE)]
            m.next = "IDLE"
        with m.State("OVERFLOW"):
            m.d.comb += d.failures.i.valid.eq(d.ready)
            m.next = "IDLE"

    def _closing_states(self, m: Module, d: Datapath) -> None:
        """The next context may open at once. It has another id, and PSNs far from this one's."""
        state, due = d.state, Signal(name="due")
        with m.State("TIMER"):
            m.d.sync += due.eq(d.timed(state) & ~before(d.time, state.alarm))
            m.next = "VISIT"
        with m.State("VISIT"):
            m.next = "CLOSE"
            with m.If(~due):
                m.next = "IDLE"
            with m.Elif(state.tries == MOST_CLOSES):
                m.d.sync += state.tries.eq(0)
                d.rest()
            with m.Elif(state.tries == 0):
                m.d.sync += [
                    state.close_psn.eq(state.clear + 1),
                    state.close_dpdcid.eq(state.dpdcid),
                    state.use.eq(state.use + 1),
                    state.phase.eq(Phase.CLOSED),
                    state.clear[PSN_BITS:].eq(state.clear[PSN_BITS:] + d.time[:_STEP_BITS] + 1),
                    *(state[name].eq(0) for name in ("idle", "leaving", "uncleared", "stalls", "mpr")),
                ]
                with m.If(state.phase != Phase.OPEN):  # A close needs the target's id.
                    m.next = "IDLE"
                if d.credited:  # What the old context is still owed would never come.
                    d.tell_credit(state.wanted)
                    m.d.sync += [state.repaid.eq(state.repaid + state.wanted), state.wanted.eq(0)]
        with m.State("CLOSE"):
            packet = d.packets.i.p
            d.send_control(Control.CLOSE, psn=state.close_psn)
            m.d.comb += [
                packet.rtx.eq(state.tries.any()),
                packet.entropy.eq(state.entropy + state.tries),
                packet.band.spdcid.eq(d.former_spdcid),
                packet.band.dpdcid.eq(state.close_dpdcid),
            ]
            m.d.sync += [state.tries.eq(state.tries + 1), state.alarm.eq(d.time + d.timeout)]
            m.next = "IDLE"
