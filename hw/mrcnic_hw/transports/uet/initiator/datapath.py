"""What an initiator keeps for each QP, and the steps that its handlers share."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import data, wiring
from amaranth.utils import exact_log2

from mrcnic_hw.abi.commands import QP_CONTEXT, QpState
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.controllers import creditor
from mrcnic_hw.abi.rccc import CREDIT_BITS
from mrcnic_hw.abi.uet import INITIATOR_IDS, MOST_CLOSES, UET_CONTEXT, Control, Phase
from mrcnic_hw.descriptors import SackFields
from mrcnic_hw.in_band import WIRE_PSN_BITS, with_credits
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.layout import Named, copy_fields, subset
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.lib.timers import SHORTEST_TIMEOUT_TICKS
from mrcnic_hw.messages import TIME_BITS, Messages
from mrcnic_hw.protocol import PSN_BITS, Operation

_QUEUE_DEPTH = 16
_NEARLY_FULL = _QUEUE_DEPTH - 7
"""Leaves room for what the handler under way and the next can add."""
_PENDING_BITS = 13


def settings(config: NicConfig) -> data.StructLayout:
    return data.StructLayout(
        subset(QP_CONTEXT, "epoch", "timeout")
        | subset(UET_CONTEXT, "initiator", "job", "relative", "delivery_complete", "idle_log")
        | with_credits(config, asks_credit=1)
    )


def state(config: NicConfig) -> data.StructLayout:
    """Every packet up to `clear` has been answered. `ends` is that of the `newest`.

    `uncleared` says that the target may still hold an error's response. `tries` counts the closes of the
    context before, while none is answered. `leaving` closes this one as soon as it is `idle`.
    `mpr` is that of the last ACK that moved `clear`, or 0 before any has.
    `wanted` is the units that this context has sent, and `repaid` those of all before it.
    """
    return data.StructLayout(
        {
            "status": Named(QpState),
            "phase": Named(Phase),
            "use": exact_log2(INITIATOR_IDS // config.qps),
            "dpdcid": 16,
            "clear": WIRE_PSN_BITS,
            "newest": PSN_BITS,
            "mpr": SackFields["mpr"].width,
            "port": range(config.ports),
            "entropy": 32,
            **dict.fromkeys(("ends", "idle", "uncleared", "leaving"), 1),
            "stalls": 2,
            "tries": range(MOST_CLOSES + 1),
            "close_psn": WIRE_PSN_BITS,
            "close_dpdcid": 16,
            "alarm": TIME_BITS,
            **with_credits(config, wanted=CREDIT_BITS, repaid=CREDIT_BITS),
        }
    )


class Datapath:
    """An input is taken only while there is `room` for all that it may cause, so no handler waits."""

    def __init__(self, m: Module, config: NicConfig, owner: Owner, block: wiring.Component) -> None:
        self.m, self.config, self.owner, self.block, self.count = m, config, owner, block, block.count
        self.qp, self.state, self.settings = owner.row, owner.state, owner.settings
        messages, state = Messages(config), self.state
        m.submodules.packets = self.packets = Fifo(messages.addressed_packet, _QUEUE_DEPTH)
        m.submodules.heard = self.heard = Fifo(messages.received_reply, _QUEUE_DEPTH)
        m.submodules.failures = self.failures = Fifo(messages.qp, _QUEUE_DEPTH)
        m.submodules.events = self.events = Fifo(messages.qp, config.qps)
        self.ready, self.time = state.status == QpState.READY, Signal(TIME_BITS, name="time", reset_less=True)
        self.spdcid, self.former_spdcid = (
            Cat(self.qp, use, 1) for use in (state.use, distance(state.use, 1))
        )
        self.pending = distance(state.newest, state.clear)[:_PENDING_BITS]
        self.timeout = (Const(SHORTEST_TIMEOUT_TICKS) << self.settings.timeout)[:TIME_BITS]
        self.room, self.room_to_tell = Signal(name="room"), Signal(name="room_to_tell")

        packet = self.packets.i.p
        m.d.sync += [
            self.room.eq(self.packets.level < _NEARLY_FULL),
            self.room_to_tell.eq((self.heard.level < _NEARLY_FULL) & (self.failures.level < _NEARLY_FULL)),
        ]
        with m.If(owner.taking):
            m.d.sync += self.time.eq(block.time)
        m.d.comb += [
            *forward(self.packets.o, block.addressed),
            *forward(self.heard.o, block.heard),
            *forward(self.failures.o, block.failures),
            *forward(self.events.o, block.events),
            *(queue.i.p.qp.eq(self.qp) for queue in (self.packets, self.heard, self.failures, self.events)),
            packet.epoch.eq(self.settings.epoch),
            packet.in_band.eq(1),
            *copy_fields(packet.band, self.settings),
            packet.band.present.eq(1),
            packet.band.word.eq(self.settings.initiator),
            packet.band.spdcid.eq(self.spdcid),
            packet.band.dpdcid.eq(state.dpdcid),
        ]
        self.credited = creditor(config) is not None
        if self.credited:
            m.d.comb += [
                packet.asks_credit.eq(self.settings.asks_credit),
                packet.wanted.eq(owner.updated.wanted),
            ]
        self.busy = ~(self.packets.empty & self.heard.empty & self.failures.empty & self.events.empty)

    def tell_credit(self, units: ValueLike) -> None:
        """The requester counts on from one context to the next."""
        if self.credited:
            told = self.heard.i
            self.m.d.comb += [told.valid.eq(self.settings.asks_credit), told.p.recalls.eq(0)]
            self.m.d.comb += told.p.operation.eq(Operation.OTHER_REPLY)
            self.m.d.comb += told.p.body.sack.rcvd_bytes.eq(self.state.repaid + units)

    def send_control(self, kind: Control, *, psn: ValueLike = 0, payload: ValueLike = 0, ar: int = 1) -> None:
        """On the path of the last data packet."""
        packet = self.packets.i.p
        self.m.d.comb += [
            self.packets.i.valid.eq(1),
            *(packet[name].eq(self.state[name]) for name in ("port", "entropy")),
            *(packet[name].eq(value) for name, value in {"probe": 1, "ack_request": ar}.items()),
            *(
                packet.band[name].eq(value)
                for name, value in {"control": kind, "psn": psn, "word": payload}.items()
            ),
        ]

    def rest(self) -> None:
        """Go on to start the wait that ends in a close, unless the last close is still unanswered.

        A context that fails before it has an answer waits one timeout for that.
        """
        self.m.next = "REST"

    def states(self) -> None:
        m, state = self.m, self.state
        wait = Signal(TIME_BITS, name="wait", reset_less=True)
        with m.State("REST"):
            idle = Mux(state.leaving, 0, (Const(1) << self.settings.idle_log)[:TIME_BITS])
            m.d.sync += wait.eq(Mux(state.phase == Phase.OPENING, self.timeout, idle))
            m.next = "SET_ALARM"
        with m.State("SET_ALARM"):
            with m.If(state.tries == 0):
                m.d.sync += state.alarm.eq(self.time + wait)
            m.next = "IDLE"

    def leave(self) -> None:
        self.m.d.sync += self.state.leaving.eq(1)
        self.rest()

    def timed(self, row: data.View) -> Value:
        """Whether that row's timer runs."""
        return row.tries.any() | row.idle & (row.leaving | self.settings.idle_log.any())
