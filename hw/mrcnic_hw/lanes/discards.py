"""The verdicts on payloads that the dispatch has dropped."""

from amaranth.hdl import Module
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.descriptors import verdict
from mrcnic_hw.lanes.writer import narrow_depth
from mrcnic_hw.lib.fifo import Fifo, forward

Fate = data.StructLayout({"dropped": 1})


class Discards(wiring.Component):
    """A lane needs its verdicts in order. Put one for each dropped payload among those of the responder.

    The responder's pass with no latency.

    Members
    -------
    fates : In(stream.Signature(Fate))
        One for each payload that the lane holds, so there is always room.
    judged : In(stream.Signature(verdict))
        One for each that was not dropped.
    verdicts : Out(stream.Signature(verdict))
    busy : Out
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        verdicts = stream.Signature(verdict(config))
        super().__init__(
            {
                "fates": In(stream.Signature(Fate)),
                "judged": In(verdicts),
                "verdicts": Out(verdicts),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.fates = fates = Fifo(Fate, narrow_depth(self._config))
        judged, verdicts, dropped = self.judged, self.verdicts, fates.o.p.dropped
        m.d.comb += [
            *forward(self.fates, fates.i),
            verdicts.valid.eq(fates.o.valid & (dropped | judged.valid)),
            verdicts.p.place.eq(judged.p.place & ~dropped),
            verdicts.p.address.eq(judged.p.address),
            judged.ready.eq(fates.o.valid & ~dropped & verdicts.ready),
            fates.o.ready.eq(verdicts.valid & verdicts.ready),
            self.busy.eq(~fates.empty),
        ]
        return m
