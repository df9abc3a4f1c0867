"""The owner that keeps the fetched WQEs and builds each packet's descriptor from them."""

from functools import partial

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw import descriptors
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.host.pmtu import Pmtu
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.serial import between, distance
from mrcnic_hw.lib.stage import Stage
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import Messages, counters
from mrcnic_hw.protocol import PSN_BITS, Operation


def _write_operation(first: Value, last: Value, with_immediate: Value) -> Value:
    only = Mux(with_immediate, Operation.WRITE_ONLY_IMMEDIATE, Operation.WRITE_ONLY)
    closing = Mux(with_immediate, Operation.WRITE_LAST_IMMEDIATE, Operation.WRITE_LAST)
    return Mux(last, Mux(first, only, closing), Mux(first, Operation.WRITE_FIRST, Operation.WRITE_MIDDLE))


class Segmenter(wiring.Component):
    """Build the request for a packet, new or resent, from the WQE in its slot (MRC 6.2.2.2).

    Four cycles of latency. One packet every other cycle, or two in three cycles if `config.pipelined`,
    whatever is stored meanwhile. Any faster, the shortest packets would queue unevenly in the lanes and
    arrive out of order, which a responder takes far more slowly.

    A packet whose slot is written as it is read has lost its WQE, so what the table shows then is not used.
    Requests stay in order: a lane that refuses one holds up the rest. In a probe's request `msn`, `address`
    and `write` mean nothing.

    Members
    -------
    store : In(stream.Signature(Messages.store, always_ready=True))
    packets : In(stream.Signature(Messages.addressed_packet))
        Probes, and packets of WQEs that have been stored.
    requests : Out(stream.Signature(request(config))).array(config.ports)
    ended : Out
        The last packet of a message is built, and is no resend.
    count : Out, `resends_cancelled`
    """

    def __init__(self, config: NicConfig) -> None:
        self._config, self._stage = config, partial(Stage, eager=config.pipelined)
        messages = Messages(config)
        self._wqe = data.StructLayout(
            {name: shape for name, shape in messages.store.members.items() if name != "slot"}
        )
        self.taps = {"segmenter": Tap.of({"source": 1})}
        super().__init__(
            {
                "store": In(stream.Signature(messages.store, always_ready=True)),
                "packets": In(stream.Signature(messages.addressed_packet)),
                "requests": Out(stream.Signature(descriptors.request(config))).array(config.ports),
                "ended": Out(1),
                "count": counters("resends_cancelled"),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        looked_up, stored = self._look_up(m)
        numbers = dict.fromkeys(("number", "last_number"), PSN_BITS)
        measured = self._stage(
            "measured", data.StructLayout({**numbers, "offset": 31, "empty": 1, "lost": 1})
        )
        built, port = (
            self._stage("built", descriptors.request(self._config)),
            Signal(range(self._config.ports)),
        )

        held, wqe = self._stage("held", looked_up.p.shape()), Signal(self._wqe, reset_less=True)
        with held.load(m, looked_up, when=~measured.valid | measured.ready):
            m.d.sync += held.p.eq(looked_up.p)
            with m.If(~looked_up.p.packet.probe):
                m.d.sync += wqe.eq(stored)

        # `last_byte` has its top bit set only for an empty message, because none is longer than 2^31.
        packet, pmtu = held.p.packet, Pmtu(self._config, wqe.pmtu_log)
        number, last_byte = between(packet.psn, wqe.previous_psn), distance(wqe.write.dma_len, 1)
        with measured.load(m, held):
            m.d.sync += [
                measured.p.number.eq(number),
                measured.p.offset.eq(pmtu.start_of(number)),
                measured.p.last_number.eq(Mux(last_byte[-1], 0, pmtu.packet_of(last_byte))),
                measured.p.empty.eq(last_byte[-1]),
                measured.p.lost.eq(held.p.overwritten | (wqe.qp != packet.qp)),
            ]

        # At half the rate they can wait in `held` until they are built, which spares a copy.
        if self._config.pipelined:
            earlier = packet, wqe
            packet, wqe = (Signal(each.shape(), reset_less=True) for each in earlier)
            with m.If(held.valid & held.ready):
                m.d.sync += [packet.eq(earlier[0]), wqe.eq(earlier[1])]

        stale = ~packet.probe & (measured.p.lost | (measured.p.number > measured.p.last_number))
        m.d.sync += [self.ended.eq(0), self.count.resends_cancelled.eq(0)]
        with built.load(m, measured):
            m.d.sync += [port.eq(packet.port), built.valid.eq(~stale), self.count.resends_cancelled.eq(stale)]
            self._build(m, built.p, packet, measured.p, wqe)

        for position, lane in enumerate(self.requests):
            m.d.comb += lane.payload.eq(built.p)
            with m.If(port == position):
                m.d.comb += [lane.valid.eq(built.valid), built.ready.eq(lane.ready)]
        m.d.comb += self.busy.eq(looked_up.valid | held.valid | measured.valid | built.valid)
        return m

    def _look_up(self, m: Module) -> tuple[Stage, data.View]:
        """The stage that holds a packet, and the WQE in its slot."""
        store, packets = self.store, self.packets
        m.submodules.table = table = Ram(self._wqe, self._config.wqe_slots)
        m.d.comb += [
            table.write_address.eq(store.p.slot),
            *copy_fields(table.write_data, store.p),
            table.write_enable.eq(store.valid),
            *table.read(packets.p.slot, when=packets.valid & packets.ready),
        ]
        stage = self._stage(
            "looked_up", data.StructLayout({"packet": packets.payload.shape(), "overwritten": 1})
        )
        taken = Signal(2)
        m.d.sync += taken.eq(Cat(packets.valid & packets.ready, taken))
        with stage.load(m, packets, when=~taken.all()):
            m.d.sync += stage.p.packet.eq(packets.p)
            m.d.sync += stage.p.overwritten.eq(store.valid & (store.p.slot == packets.p.slot))
            m.d.comb += self.taps["segmenter"].valid.eq(1)
        return stage, table.read_data

    def _build(
        self, m: Module, request: data.View, packet: data.View, measured: data.View, wqe: data.View
    ) -> None:
        pmtu, offset = Pmtu(self._config, wqe.pmtu_log), measured.offset
        last, remainder = measured.number == measured.last_number, pmtu.within_packet(wqe.write.dma_len)
        short = last & (measured.empty | remainder.any())
        m.d.sync += [
            *copy_fields(request, packet),
            request.operation.eq(_write_operation(measured.number == 0, last, wqe.with_immediate)),
            request.msn.eq(wqe.msn),
            request.write.eq(wqe.write),
            request.write.va.eq(wqe.write.va + offset),
            request.address.eq(wqe.address + offset),
            request.length.eq(Mux(short, remainder, pmtu.start_of(Const(1)))),
            self.ended.eq(last & ~packet.rtx & ~packet.probe),
        ]
        if self._config.in_band is not None:
            m.d.sync += [request[name].eq(wqe[name]) for name in ("destination", "with_immediate")]
            m.d.sync += request.offset.eq(offset)
            with m.If(packet.in_band):
                m.d.sync += request.write.va.eq(wqe.write.va)
        with m.If(packet.probe):
            m.d.sync += [request.operation.eq(Operation.PROBE), request.length.eq(0)]
        if self._config.in_band is not None:
            with m.If(packet.band.acknowledges):
                m.d.sync += request.operation.eq(Operation.ACK)
