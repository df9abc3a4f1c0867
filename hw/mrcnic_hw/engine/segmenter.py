"""The owner that keeps the fetched WQEs and builds each packet's descriptor from them."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mrcnic_hw import descriptors
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.host.pmtu import Pmtu
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.stage import Stage
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import Messages, counters
from mrcnic_hw.protocol import PSN_BITS, Operation


def _write_operation(first: Value, last: Value, with_immediate: Value) -> Value:
    only = Mux(with_immediate, Operation.WRITE_ONLY_IMMEDIATE, Operation.WRITE_ONLY)
    closing = Mux(with_immediate, Operation.WRITE_LAST_IMMEDIATE, Operation.WRITE_LAST)
    return Mux(last, Mux(first, only, closing), Mux(first, Operation.WRITE_FIRST, Operation.WRITE_MIDDLE))


class Segmenter(wiring.Component):
    """Build the request for a packet, new or resent, from the WQE of its MSN (MRC 6.2.2.2).

    Three cycles of latency, one packet every other cycle. No packet is taken in the cycle of a `store`, so
    the table is never read while it is written. Requests stay in order: a lane that refuses one holds up the
    rest. In a probe's request `address` and `write` mean nothing.

    Members
    -------
    store : In(stream.Signature(Messages.store, always_ready=True))
        At most every other cycle.
    packets : In(stream.Signature(Messages.routed_packet))
        Probes, and packets of WQEs that have been stored.
    requests : Out(stream.Signature(request(config))).array(config.ports)
    count : Out, `resends_cancelled`
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        messages = Messages(config)
        self._wqe = data.StructLayout(
            {name: shape for name, shape in messages.store.members.items() if name != "qp"}
        )
        self.taps = {"segmenter": Tap.of({"source": range(len(SOURCES["segmenter"]))})}
        super().__init__(
            {
                "store": In(stream.Signature(messages.store, always_ready=True)),
                "packets": In(stream.Signature(messages.routed_packet)),
                "requests": Out(stream.Signature(descriptors.request(config))).array(config.ports),
                "count": counters("resends_cancelled"),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        packet, wqe = self._look_up(m)

        # `last_byte` has its top bit set only for an empty message, because none is longer than 2^31.
        measures = {"packet": packet.p.shape(), "stale": 1, "number": PSN_BITS, "last_byte": 32}
        measured, kept = Stage("measured", data.StructLayout(measures)), Signal(self._wqe, reset_less=True)
        with measured.load(m, packet):
            m.d.sync += [measured.p.packet.eq(packet.p), measured.p.stale.eq(0)]
            with m.If(~packet.p.probe):
                m.d.sync += [
                    kept.eq(wqe),
                    measured.p.stale.eq(wqe.msn != packet.p.msn),
                    measured.p.number.eq(packet.p.psn - wqe.first_psn),
                    measured.p.last_byte.eq(wqe.write.dma_len - 1),
                ]

        built, port = Stage("built", descriptors.request(self._config)), Signal(range(self._config.ports))
        with built.load(m, measured):
            m.d.sync += [port.eq(measured.p.packet.port), built.valid.eq(~measured.p.stale)]
            m.d.comb += self.count.resends_cancelled.eq(measured.p.stale)
            self._build(m, built.p, measured.p, kept)

        for number, lane in enumerate(self.requests):
            m.d.comb += lane.payload.eq(built.p)
            with m.If(port == number):
                m.d.comb += [lane.valid.eq(built.valid), built.ready.eq(lane.ready)]
        m.d.comb += self.busy.eq(packet.valid | measured.valid | built.valid)
        return m

    def _look_up(self, m: Module) -> tuple[Stage, data.View]:
        """The stage that holds a packet, and the WQE in the place of its MSN."""
        config, store, packets, tap = self._config, self.store, self.packets, self.taps["segmenter"]
        m.submodules.table = table = Ram(self._wqe, config.qps * config.wqes)

        def place(message: data.View) -> Value:
            return Cat(message.msn[: exact_log2(config.wqes)], message.qp)

        m.d.comb += [
            table.write_address.eq(place(store.p)),
            *copy_fields(table.write_data, store.p),
            table.write_enable.eq(store.valid),
            *table.read(place(packets.p), when=packets.valid & packets.ready),
        ]
        with m.If(store.valid):
            m.d.comb += tap.report(source=SOURCES["segmenter"].index("store"))

        packet = Stage("packet", packets.payload.shape())
        with packet.load(m, packets, when=~store.valid):
            m.d.sync += packet.p.eq(packets.p)
            m.d.comb += tap.report(source=SOURCES["segmenter"].index("packet"))
        return packet, table.read_data

    def _build(self, m: Module, request: data.View, measured: data.View, wqe: data.View) -> None:
        pmtu = Pmtu(self._config, wqe.pmtu_log)
        offset, remainder = pmtu.start_of(measured.number)[:31], pmtu.within_packet(wqe.write.dma_len)
        empty = measured.last_byte[-1]
        last = empty | (pmtu.packet_of(measured.last_byte) == measured.number)
        m.d.sync += [
            *copy_fields(request, measured.packet),
            request.operation.eq(_write_operation(measured.number == 0, last, wqe.with_immediate)),
            request.write.eq(wqe.write),
            request.write.va.eq(wqe.write.va + offset),
            request.address.eq(wqe.address + offset),
            request.length.eq(Mux(last & (empty | remainder.any()), remainder, pmtu.start_of(Const(1)))),
        ]
        with m.If(measured.packet.probe):
            m.d.sync += [request.operation.eq(Operation.PROBE), request.length.eq(0)]
