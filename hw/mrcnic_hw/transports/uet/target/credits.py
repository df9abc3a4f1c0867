"""The target's side of receiver credits. docs/design/uet.md gives the reasons."""

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mrcnic_hw import in_band
from mrcnic_hw.abi.commands import UNIT_LOG
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.rccc import CREDIT_BITS, OWED_WINDOWS, PACE_FRACTION_BITS, SILENT_GRANTS, SILENT_TURNS
from mrcnic_hw.abi.records import Register
from mrcnic_hw.lib.bits import minimum
from mrcnic_hw.lib.fifo import Fifo
from mrcnic_hw.lib.layout import copy_fields, layout_of
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.serial import before, distance
from mrcnic_hw.messages import TIME_BITS, Command, Messages
from mrcnic_hw.protocol import Operation
from mrcnic_hw.transports.uet.target import messages
from mrcnic_hw.transports.uet.target.messages import Errand


class Credits(wiring.Component):
    """Pay the senders in turn, at the rate of the link. Its rows are the contexts.

    A row has running totals of units, and the way back of the last request that asked for any. It holds
    anything until its context first opens. A request takes four cycles, and a grant six, and a turn
    that is passed over three.

    Members
    -------
    profile : In
        The argument of `SET_CC_PROFILE`, of which it keeps the last.
    command, requests : In
        Those that open a context or ask for credit.
    replies : Out
    """

    def __init__(self, config: NicConfig, profile: Register) -> None:
        self._config, self._profile = config, profile
        way = {
            "peer": in_band.Address,
            "port": range(config.ports),
            "entropy": 32,
            "spdcid": 16,
            "dpdcid": 16,
        }
        own = {"wanted": CREDIT_BITS, "granted": CREDIT_BITS, "listed": 1, "has_asked": 1}
        own |= {"silence": exact_log2(SILENT_TURNS)}
        self._owner = Owner(
            "uet_credits",
            rows=config.contexts,
            state=data.StructLayout(own | way),
            sampled={"time": TIME_BITS},
        )
        self.taps = self._owner.taps
        super().__init__(
            {
                "enabled": In(1),
                "time": In(TIME_BITS),
                "profile": In(layout_of(profile)),
                "command": In(stream.Signature(Command)),
                "requests": In(stream.Signature(messages.judged(config))),
                "replies": Out(stream.Signature(Messages(config).routed_reply)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner, state, resets = self._owner, self._owner.state, self._profile.unpack(self._profile.pack())
        m.submodules.turns = turns = Fifo(range(self._config.contexts), self._config.contexts)
        most, unit_time = (
            Signal(len(self.profile[name]), name=name, init=resets[name])
            for name in ("grant_units", "unit_time")
        )
        window = Signal.like(self.profile.max_cwnd, name="window", init=(1 << len(self.profile.max_cwnd)) - 1)
        most_owed = (OWED_WINDOWS * window)[UNIT_LOG:]
        grant, now, due = Signal.like(most, name="grant"), Signal(TIME_BITS, name="now"), Signal(name="due")
        # When the last grant was due, and how long it takes to arrive, in fractions of a tick.
        since, wait = Signal(TIME_BITS, name="since"), Signal(len(most) + len(unit_time), name="wait")
        owed, whole = distance(state.wanted, state.granted), wait[PACE_FRACTION_BITS:]

        owner.offer_command(self.command)
        owner.offer("timer", turns.o, turns.o.payload, when=due)
        request = owner.offer("request", self.requests, self.requests.p.qp)
        m.d.comb += [
            owner.tap.data.time.eq(self.time),
            turns.i.payload.eq(owner.row),
            self.busy.eq(owner.busy | self.enabled & ~turns.empty),
        ]
        m.d.sync += due.eq(self.enabled & (distance(self.time, since) >= whole))
        with m.If(owner.taking):
            m.d.sync += now.eq(self.time)
        with m.If(self.replies.ready):
            m.d.sync += self.replies.valid.eq(0)

        def enlist(when: Value) -> None:
            with m.If(when & ~state.listed):
                m.d.comb += turns.i.valid.eq(1)
                m.d.sync += state.listed.eq(1)
            m.next = "IDLE"

        with owner.machine(m):
            with m.State("COMMAND"):
                m.d.sync += [most.eq(self.profile.grant_units), unit_time.eq(self.profile.unit_time)]
                m.d.sync += window.eq(Mux(self.profile.max_cwnd == 0, window.init, self.profile.max_cwnd))
                m.d.comb += owner.discard.eq(1)
                m.next = "IDLE"
            with m.State("REQUEST"):
                m.d.sync += [
                    *copy_fields(state, request, skip=["wanted"]),
                    state.entropy.eq(request.packet.entropy),
                ]
                m.d.sync += [state.has_asked.eq(request.asks_credit), state.silence.eq(0)]
                with m.If(request.opens):
                    m.d.sync += [state.wanted.eq(0), state.granted.eq(0)]
                    m.d.sync += state.listed.eq(state.listed & request.reused)
                m.next = "RAISE"
            with m.State("RAISE"):
                with m.If(request.asks_credit & before(state.wanted, request.wanted)):
                    m.d.sync += state.wanted.eq(request.wanted)
                m.next = "WEIGH"
            with m.State("WEIGH"):
                packet = request.packet
                urgent = packet.ack_request | packet.rtx | packet.trimmed | (request.errand == Errand.DROP)
                enlist(request.asks_credit & (urgent | (owed >= most)))
                with m.If(owed > most_owed):
                    m.d.sync += state.wanted.eq(state.granted + most_owed)
            with m.State("TIMER"):
                m.d.sync += [grant.eq(minimum(owed, most)), state.listed.eq(0)]
                m.d.sync += state.silence.eq(state.silence + 1)
                m.next = "GRANT"
                with m.If(state.silence >= SILENT_GRANTS):
                    m.next = "AWAIT"
            with m.State("GRANT"):
                planned = (since + whole)[:TIME_BITS]
                m.d.sync += [
                    since.eq(Mux(distance(now, planned)[1:].any(), now, planned)),
                    wait.eq(wait[:PACE_FRACTION_BITS] + grant * unit_time),
                    state.granted.eq(state.granted + grant),
                ]
                m.next = "SEND"
            with m.State("SEND"):
                m.d.sync += self.replies.valid.eq(state.has_asked)
                m.next = "AWAIT"
            with m.State("AWAIT"), m.If(~self.replies.valid):
                enlist(state.wanted != state.granted)

        reply = self.replies.p.reply
        m.d.comb += [
            self.replies.p.port.eq(state.port),
            reply.qp.eq(owner.row),
            reply.entropy.eq(state.entropy),
            reply.operation.eq(Operation.PROBE),
            *copy_fields(reply.band, state),
            reply.band.present.eq(1),
            reply.band.address.eq(state.peer),
            reply.band.cack_psn.eq(state.granted.shift_left(len(reply.band.cack_psn) - CREDIT_BITS)),
        ]
        return m
