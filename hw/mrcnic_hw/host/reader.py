"""Reading bursts of send WQEs from memory."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mrcnic_hw import in_band
from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.rings import MIN_RING_ENTRIES, SEND_WQE
from mrcnic_hw.lib.axi import RESPONSE_OKAY, AxiRead
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.layout import copy_fields, layout_of, subset
from mrcnic_hw.lib.stage import Stage
from mrcnic_hw.protocol import MSN_BITS

BURST_WQES = MIN_RING_ENTRIES
"""A burst stays within an aligned group of this many, so it crosses neither the ring's end nor a page's."""
BURST_BITS = exact_log2(BURST_WQES)

_USED_FIELDS = subset(SEND_WQE, *(name for name in SEND_WQE.fields if name != "wr_id"))


def _origin(config: NicConfig) -> dict[str, object]:
    """`alone` says that the QP held no WQE when the burst was granted."""
    return {"qp": range(config.qps), **subset(QP_CONTEXT, "pd", "pmtu_log"), "msn": MSN_BITS, "alone": 1}


def burst(config: NicConfig) -> data.StructLayout:
    """The WQE `msn`, which is at `address`, and the `further` ones behind it."""
    return data.StructLayout({**_origin(config), "address": config.address_bits, "further": BURST_BITS})


def fetched_wqe(config: NicConfig) -> data.StructLayout:
    """A send WQE. It is `unreadable` if the memory refused any of it, and `last` if it ends its burst."""
    besides = in_band.only(config, destination=in_band.Destination)
    return data.StructLayout({**_origin(config), "unreadable": 1, "last": 1, **_USED_FIELDS, **besides})


class WqeReader(wiring.Component):
    """Turn bursts into reads, and the beats that answer them into WQEs.

    A read starts one cycle after its burst is taken, and a WQE appears one cycle after its last beat. Each
    WQE takes its beats, and one more cycle unless `config.pipelined`. While `config.lane_packets` bursts are
    in flight, no more are taken.

    Members
    -------
    bursts : In(stream.Signature(burst(config)))
    memory : Out(AxiRead)
    wqes : Out(stream.Signature(fetched_wqe(config)))
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        self._beats_per_wqe = SEND_WQE.size_bytes // config.data_bytes
        super().__init__(
            {
                "bursts": In(stream.Signature(burst(config))),
                "memory": Out(AxiRead(config.address_bits, config.data_bits)),
                "wqes": Out(stream.Signature(fetched_wqe(config))),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        origin = data.StructLayout(_origin(self._config))
        m.submodules.in_flight = in_flight = Fifo(origin, self._config.lane_packets)

        read = Stage("read", self.memory.ar.payload.shape())
        with read.load(m, self.bursts, when=in_flight.i.ready):
            m.d.sync += [
                read.p.addr.eq(self.bursts.p.address),
                read.p.len.eq(self.bursts.p.further * self._beats_per_wqe | self._beats_per_wqe - 1),
            ]
            m.d.comb += in_flight.i.valid.eq(1)
        m.d.comb += [*copy_fields(in_flight.i.p, self.bursts.p), *forward(read, self.memory.ar)]

        self._assemble(m, in_flight.o)
        m.d.comb += self.busy.eq(~in_flight.empty | self.wqes.valid)
        return m

    def _assemble(self, m: Module, origin: stream.Interface) -> None:
        beats, wqes, width = self.memory.r, self.wqes, self._config.data_bits
        words = [Signal(width, name=f"word{n}", reset_less=True) for n in range(self._beats_per_wqe)]
        about = Signal(data.StructLayout({**_origin(self._config), "unreadable": 1, "last": 1}))
        beat, done = Signal(range(self._beats_per_wqe)), Signal(BURST_BITS)

        m.d.comb += beats.ready.eq(origin.valid & (~wqes.valid | wqes.ready & self._config.pipelined))
        with m.If(wqes.ready):
            m.d.sync += wqes.valid.eq(0)
        with m.If(beats.valid & beats.ready):
            m.d.sync += [
                beat.eq(beat + 1),
                about.unreadable.eq((beats.p.resp != RESPONSE_OKAY) | about.unreadable & beat.any()),
            ]
            for position, word in enumerate(words):
                with m.If(beat == position):
                    m.d.sync += word.eq(beats.p.data)
            with m.If(beat == self._beats_per_wqe - 1):
                m.d.sync += [*copy_fields(about, origin.p), about.last.eq(beats.p.last), wqes.valid.eq(1)]
                m.d.sync += [about.msn[:BURST_BITS].eq(origin.p.msn + done), done.eq(done + 1)]
                with m.If(beats.p.last):
                    m.d.sync += done.eq(0)
                    m.d.comb += origin.ready.eq(1)
        m.d.comb += copy_fields(wqes.p, about)
        m.d.comb += copy_fields(wqes.p, data.View(layout_of(SEND_WQE), Cat(words)))
        if self._config.in_band is not None:
            m.d.comb += copy_fields(wqes.p.destination, data.View(in_band.Wqe, Cat(words)))
