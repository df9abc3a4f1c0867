"""The owner that decides which send WQEs to read."""

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import QP_CONTEXT, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.rings import INDEX_BITS, SEND_WQE
from mrcnic_hw.host.reader import BURST_BITS, BURST_WQES, WqeReader, burst, fetched_wqe
from mrcnic_hw.host.rings import ALIGNMENT_BITS, entry_address
from mrcnic_hw.lib.axi import AxiRead
from mrcnic_hw.lib.bits import minimum
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.layout import subset
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.messages import Command, Messages, argument

_State = data.StructLayout({"posted": INDEX_BITS, "requested": INDEX_BITS, "freed": INDEX_BITS, "listed": 1})


def _at_most_a_burst(count: Value) -> Value:
    return Mux(count[BURST_BITS:].any(), BURST_WQES, count[:BURST_BITS])


class Fetcher(wiring.Component):
    """Read posted WQEs in bursts, taking the QPs in turn, as far as each has places for them on chip.

    An input takes two cycles, or three if there may be something to read. A read starts six cycles after
    its doorbell is offered. WQEs posted in batches keep the intake busy even if each is freed on its own;
    with a doorbell for each as well, they take up to five cycles each.

    Only turns wait for the memory or for `wqes`: they are taken while no burst is queued. A listed QP reads
    nothing before its turn, so the queues of bursts and of turns hold at most one entry per QP.

    Members
    -------
    command : In(stream.Signature(Command))
        `SET_QP` and `QUERY_QP`.
    doorbell, freed : In(stream.Signature(Messages.index))
    memory : Out(AxiRead)
    wqes : Out(stream.Signature(fetched_wqe(config)))
    fetching : Out
        The field of `report`, held from the last `QUERY_QP`.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        self._messages = messages = Messages(config)
        settings = data.StructLayout(
            {**subset(QP_CONTEXT, "enabled", "pd", "sq_log"), "base": config.address_bits - ALIGNMENT_BITS}
        )
        self._owner = Owner("fetcher", rows=config.qps, state=_State, settings=settings)
        self.taps = self._owner.taps
        super().__init__(
            {
                "command": In(stream.Signature(Command)),
                "doorbell": In(stream.Signature(messages.index)),
                "freed": In(stream.Signature(messages.index)),
                "memory": Out(AxiRead(config.address_bits, config.data_bits)),
                "wqes": Out(stream.Signature(fetched_wqe(config))),
                "fetching": Out(1),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, owner = self._config, self._owner
        m.submodules.bursts = bursts = Fifo(burst(config), config.qps)
        m.submodules.turns = turns = Fifo(self._messages.qp, config.qps)
        m.submodules.reader = reader = WqeReader(config)
        wiring.connect(m, reader.memory, wiring.flipped(self.memory))
        m.d.comb += [
            *forward(bursts.o, reader.bursts),
            *forward(reader.wqes, self.wqes),
            self.busy.eq(owner.busy | bursts.level.any() | turns.level.any() | reader.busy),
        ]
        self._handle(m, turns, bursts)
        return m

    def _handle(self, m: Module, turns: Fifo, bursts: Fifo) -> None:
        owner = self._owner
        state, settings = owner.state, owner.settings
        command = owner.offer_command(self.command)
        doorbell = owner.offer("doorbell", self.doorbell, self.doorbell.p.qp)
        freed = owner.offer("freed", self.freed, self.freed.p.qp)
        owner.offer("turn", turns.o, turns.o.p.qp, when=bursts.level == 0)

        context = argument(command, QP_CONTEXT)
        installed = owner.install(m, context, when=command.op == Op.SET_QP)
        m.d.comb += installed.base.eq(context.sq_address[ALIGNMENT_BITS:])

        posted = Signal(INDEX_BITS)
        count = self._size_burst(m, posted)
        m.d.comb += [
            posted.eq(state.posted),
            turns.i.p.qp.eq(owner.row),
            bursts.i.p.qp.eq(owner.row),
            bursts.i.p.pd.eq(settings.pd),
            bursts.i.p.msn.eq(state.requested),
            bursts.i.p.address.eq(entry_address(SEND_WQE, settings.base, settings.sq_log, state.requested)),
            bursts.i.p.further.eq(count - 1),
        ]

        def read_next(*, when: Value | int) -> None:
            m.next = "IDLE"
            with m.If(when & (posted != state.requested)):
                m.next = "READ"

        with owner.machine(m):
            with m.State("COMMAND"):
                with m.If(command.op == Op.SET_QP):
                    m.d.sync += [
                        state[name].eq(context.send_msn) for name in ("posted", "requested", "freed")
                    ]
                    m.d.sync += state.listed.eq(0)
                with m.Else():
                    m.d.sync += self.fetching.eq(state.listed | (state.posted != state.freed))
                m.next = "IDLE"
            with m.State("DOORBELL"):
                with m.If(settings.enabled):
                    m.d.comb += posted.eq(doorbell.index)
                m.d.sync += state.posted.eq(posted)
                read_next(when=~state.listed)
            with m.State("FREED"):
                m.d.comb += turns.i.valid.eq(~state.listed)
                m.d.sync += [state.freed.eq(freed.index), state.listed.eq(1)]
                m.next = "IDLE"
            with m.State("TURN"):
                m.d.sync += state.listed.eq(0)
                read_next(when=1)
            with m.State("READ"):
                m.d.comb += [bursts.i.valid.eq(count.any()), turns.i.valid.eq(count.any())]
                m.d.sync += [state.requested.eq(state.requested + count), state.listed.eq(count.any())]
                m.next = "IDLE"

    def _size_burst(self, m: Module, posted: Value) -> Value:
        """How many WQEs may be read at once, by the state and `posted` of the cycle before.

        A burst is not cut short for want of places, since each costs the requester an input.
        """
        waiting, to_boundary, allowed, count = (Signal(range(BURST_WQES + 1)) for _ in range(4))
        state, places = self._owner.state, self._config.wqes
        free = (state.freed + places - state.requested)[: places.bit_length()]
        m.d.sync += [
            waiting.eq(_at_most_a_burst(distance(posted, state.requested))),
            to_boundary.eq(BURST_WQES - state.requested[:BURST_BITS]),
            allowed.eq(_at_most_a_burst(free)),
        ]
        with m.If((waiting <= allowed) | (to_boundary <= allowed)):
            m.d.comb += count.eq(minimum(waiting, to_boundary))
        return count
