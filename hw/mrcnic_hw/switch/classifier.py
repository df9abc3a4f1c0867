"""A frame's class and size, whole and trimmed."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.classes import DSCP_ENTRY_BITS
from mrcnic_hw.abi.switch import CELL_BYTES, MIN_FRAME_BYTES, SwitchConfig
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.switch import words
from mrcnic_hw.switch.header import Header
from mrcnic_hw.switch.mesh import Settings, frame_cells
from mrcnic_hw.switch.parser import PARSED

_FLAGS = {"runt": 1, "ip": 1, "ipv6": 1}


def _class_fields(config: SwitchConfig) -> dict[str, int | range]:
    kinds = {"giant": 1, "control": 1, "trimmable": 1, "shortened": 1}
    return {**_FLAGS, **kinds, "traffic_class": range(config.classes)}


class Candidate(data.StructLayout):
    """All that admission needs of a frame, whichever way it decides.

    `end` is the offset of the last byte to keep. `shortened` says that trimming would cut something off, and
    `partial_sum` is what the IPv4 header would then sum to without its checksum and DSCP.
    """

    def __init__(self, config: SwitchConfig) -> None:
        sizes = {"end": range(config.max_frame_bytes), "cells": frame_cells(config)}
        trimmed = {"trimmed_end": 8, "trimmed_cells": 3, "partial_sum": 16}
        super().__init__({**sizes, **trimmed, **_class_fields(config)})


def dscp_word(dscp: Value) -> Value:
    """A DSCP as it counts in the IPv4 checksum."""
    return Cat(Const(0, 2), dscp, Const(0, 8))


def _cells_through(end: Value) -> Value:
    return end[CELL_BYTES.bit_length() - 1 :] + 1


class Classifier(wiring.Component):
    """Work out a `Candidate` from a header. Three cycles of latency, one frame a cycle; it never stalls.

    Members
    -------
    settings : In(Settings)
    parsed : In(PARSED)
    valid, candidate : Out
    busy : Out
    """

    def __init__(self, config: SwitchConfig) -> None:
        self._config = config
        super().__init__(
            {
                "settings": In(Settings(config)),
                "parsed": In(PARSED),
                "valid": Out(1),
                "candidate": Out(Candidate(config)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        header, dscps, candidate = Header(self.parsed.header), self.settings.dscp, self.candidate
        sized, classed = Signal(), Signal()
        m.d.sync += [sized.eq(self.parsed.valid), classed.eq(sized), self.valid.eq(classed)]
        m.d.comb += self.busy.eq(sized | classed | self.valid)

        first = Signal(data.StructLayout({"end": 17, "trim_end": 8, "sum": 16, "dscp": 6, **_FLAGS}))
        with m.If(self.parsed.valid):
            trim_bytes = self.settings.queueing.trim_bytes
            uncounted = Mux(header.ipv6, words.IPV6_UNCOUNTED_BYTES - 1, words.IPV4_UNCOUNTED_BYTES - 1)
            m.d.sync += [
                first.runt.eq(self.parsed.runt),
                first.ip.eq(header.ip),
                first.ipv6.eq(header.ipv6),
                first.dscp.eq(header.dscp),
                first.end.eq(header.ip_length + uncounted),
                first.trim_end.eq(Mux(trim_bytes < MIN_FRAME_BYTES, MIN_FRAME_BYTES, trim_bytes) - 1),
                first.sum.eq(words.ones_complement_sum(~header.checksum, ~dscp_word(header.dscp))),
            ]

        sizes = {"end": len(candidate.end), "trim_end": 8, "cut": 16, "sum": 16}
        second = Signal(data.StructLayout({**sizes, **_class_fields(self._config)}))
        with m.If(sized):
            dscp, shortened = first.dscp, first.end > first.trim_end
            control = (dscp == dscps.control) | (dscp == dscps.trimmed) | (dscp == dscps.trimmed_last_hop)
            m.d.sync += [
                *copy_fields(second, first, skip=["end"]),
                second.end.eq(Mux(first.end < MIN_FRAME_BYTES, MIN_FRAME_BYTES - 1, first.end)),
                second.giant.eq(first.end >= self._config.max_frame_bytes),
                second.shortened.eq(shortened),
                second.cut.eq(Mux(shortened, first.end - first.trim_end, 0)),
                second.control.eq(control),
                second.trimmable.eq((dscp == dscps.trimmable) | (dscp == dscps.retransmission)),
            ]
            if self._config.classes > 1:
                entry = self.settings.dscp_classes.as_value().word_select(dscp, DSCP_ENTRY_BITS)
                m.d.sync += second.traffic_class.eq(Mux(entry[:-1] < self._config.classes, entry[:-1], 0))
                with m.If(entry[-1]):
                    m.d.sync += second.trimmable.eq(1)

        with m.If(classed):
            trimmed_end = Mux(second.shortened, second.trim_end, second.end[:8])
            m.d.sync += [
                *copy_fields(candidate, second),
                candidate.cells.eq(_cells_through(second.end)),
                candidate.trimmed_end.eq(trimmed_end),
                candidate.trimmed_cells.eq(_cells_through(trimmed_end)),
                candidate.partial_sum.eq(words.ones_complement_sum(second.sum, ~second.cut)),
            ]
        return m
