"""From memory to the transmit buffer."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lanes.bursts import Bursts, extent, packet_beats, page_beats
from mrcnic_hw.lanes.wire.builder import row
from mrcnic_hw.lib.axi import RESPONSE_OKAY, AxiRead
from mrcnic_hw.lib.fifo import Fifo, forward, queued


class PayloadReader(wiring.Component):
    """Read payloads into a queue of whole memory beats, as they lie.

    A burst is issued only when the queue has room for it, so a stalled port never holds up the memory.

    Members
    -------
    extents : In(stream.Signature(extent))
        Up to `config.lane_packets` wait here.
    memory : Out(AxiRead)
    outcomes : Out(stream.Signature(1))
        One for each extent, once all its rows can flow: whether the memory refused any.
    rows : Out(stream.Signature(row))
        Refused ones too.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "extents": In(stream.Signature(extent(config))),
                "memory": Out(AxiRead(config.address_bits, config.data_bits)),
                "outcomes": Out(stream.Signature(1)),
                "rows": Out(stream.Signature(row(config.data_bits))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, r = self._config, self.memory.r
        depth = config.lane_bytes // config.data_bytes
        m.submodules.bursts = bursts = Bursts(config)
        m.submodules.buffer = buffer = Fifo(row(config.data_bits), depth)
        m.submodules.outcomes = outcomes = Fifo(1, config.lane_packets)
        m.d.comb += [
            *forward(queued(m, "extents", self.extents, config.lane_packets), bursts.extents),
            *forward(bursts.bursts, self.memory.ar),
            *forward(buffer.o, self.rows),
            *forward(outcomes.o, self.outcomes),
        ]

        # The rows not spoken for, less the longest burst. The queue's output register is one more row.
        longest = min(packet_beats(config), page_beats(config))
        credit, freed = Signal(range(-longest, depth + 1), init=depth + 1 - longest), Signal()
        m.d.sync += freed.eq(self.rows.valid & self.rows.ready)
        m.d.sync += credit.eq(credit + Mux(bursts.issued, -1 - bursts.bursts.p.len, 0) + freed)
        m.d.comb += bursts.allowed.eq(~credit[-1])

        refused = Signal()
        final = r.p.last & bursts.finals.payload
        m.d.comb += [
            r.ready.eq(bursts.finals.valid & buffer.i.ready & outcomes.i.ready),
            buffer.i.p.data.eq(r.p.data),
            buffer.i.p.last.eq(final),
            outcomes.i.payload.eq(refused | (r.p.resp != RESPONSE_OKAY)),
        ]
        with m.If(r.valid & r.ready):
            m.d.comb += [buffer.i.valid.eq(1), bursts.finals.ready.eq(r.p.last), outcomes.i.valid.eq(final)]
            m.d.sync += refused.eq(outcomes.i.payload & ~final)
        return m
