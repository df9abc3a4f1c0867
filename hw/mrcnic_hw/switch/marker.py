"""ECN marking, in an output's last register."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.switch import words
from mrcnic_hw.switch.lfsr import DRAW_BITS, OUTPUT_CONSTANT, random_state
from mrcnic_hw.switch.mesh import (
    ByteIndex,
    Settings,
    frame_cells,
    pick,
    port_number,
    queue_number,
    queue_settings,
    settled,
)

CONGESTION_EXPERIENCED = 3


class Marker(wiring.Component):
    """Decide on a mark as a frame departs, and set it (RFC 3168). One cycle of latency, one beat a cycle.

    Members
    -------
    number, settings : In
    depths_cells : In, one for each class
    departing, queue, charge : In
        The frame whose first beat arrives two advancing cycles later.
    valid, data, end, last : In
        From the `Reader`.
    advance : Out
        Low while the link holds a beat up.
    beats : Out(stream.Signature(Beat))
    marked, marked_class : Out
    """

    def __init__(self, config: SwitchConfig, depth_bits: int) -> None:
        self._config = config
        super().__init__(
            {
                "number": In(port_number(config)),
                "settings": In(Settings(config)),
                "depths_cells": In(depth_bits).array(config.classes),
                "departing": In(1),
                "queue": In(queue_number(config)),
                "charge": In(frame_cells(config)),
                "valid": In(1),
                "data": In(config.data_bits),
                "end": In(ByteIndex(config)),
                "last": In(1),
                "advance": Out(1),
                "beats": Out(stream.Signature(Beat(config.data_bits))),
                "marked": Out(1),
                "marked_class": Out(range(config.classes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beats = self.beats
        data, keep, last = Signal.like(self.data, reset_less=True), Signal.like(beats.p.keep), Signal()
        m.d.comb += [beats.payload.eq(Cat(data, keep, last)), self.advance.eq(~beats.valid | beats.ready)]
        congested = self._decide(m)
        with m.If(self.advance):
            m.d.sync += beats.valid.eq(self.valid)
            with m.If(self.valid):
                m.d.sync += [data.eq(self.data), last.eq(self.last)]
                m.d.sync += keep.eq(~(Const(-2, len(keep)) << self.end.lane))
                with m.If(congested):
                    self._mark(m, data)
        return m

    def _decide(self, m: Module) -> Value:
        config, queue = self._config, self.queue
        excess_shape = signed(max(len(self.depths_cells[0]), len(self.settings.port.ecn_min_cells)) + 2)
        excesses, spans = [], []
        for depth, settings in zip(self.depths_cells, queue_settings(config, self.settings), strict=True):
            excesses.append(Signal(excess_shape, name="excess"))
            m.d.sync += excesses[-1].eq(depth - settings.ecn_min_cells)
            spans.append(settled(m, settings.ecn_span_cells, "span"))

        state = random_state(m, OUTPUT_CONSTANT | self.number, taken=self.departing)
        span = pick(queue, spans)
        ramp = (state[DRAW_BITS:] * span)[DRAW_BITS:]
        if config.classes > 1:
            chances = [settled(m, each.ecn_probability, "probability") for each in self.settings.classes]
            ramp = Mux(state[:DRAW_BITS] < pick(queue, chances), ramp, span)
        excess_behind, threshold, is_data = Signal(excess_shape), Signal.like(span), Signal()
        traffic_class = Signal.like(self.marked_class)
        with m.If(self.departing):
            m.d.sync += [
                excess_behind.eq(pick(queue, excesses) - self.charge),
                threshold.eq(ramp),
                is_data.eq(queue != config.classes),
                traffic_class.eq(queue),
            ]
        congested = Signal()
        with m.If(self.advance):
            m.d.sync += [
                congested.eq(is_data & (excess_behind > threshold)),
                self.marked_class.eq(traffic_class),
            ]
        return congested

    def _mark(self, m: Module, data: Value) -> None:
        start_beat, checksum_beat = (words.beat_of(at, data) for at in (words.IP_START, words.IPV4_CHECKSUM))
        # The EtherType shares a beat with the ECN field at every width, and is one of the two.
        ipv6 = words.word(self.data, words.ETHERTYPE)[-1]
        ecn = words.by_version(ipv6, words.word(self.data, words.IP_START), words.IPV4_ECN, words.IPV6_ECN)
        capable = ecn[0] ^ ecn[1]
        ipv4_rise = Mux(capable & ~ipv6, ~ecn, 0)

        with m.If(self.end.beat == start_beat):
            if checksum_beat != start_beat:
                held_rise = Signal(2)
                m.d.sync += held_rise.eq(ipv4_rise)
                ipv4_rise = held_rise
            with m.If(capable):
                m.d.comb += self.marked.eq(1)
                with m.If(ipv6):
                    m.d.sync += words.word(data, words.IP_START)[words.IPV6_ECN].eq(CONGESTION_EXPERIENCED)
                with m.Else():
                    m.d.sync += words.word(data, words.IP_START)[words.IPV4_ECN].eq(CONGESTION_EXPERIENCED)
        with m.If((self.end.beat == checksum_beat) & ipv4_rise.any()):
            total = words.ones_complement_sum(~words.word(self.data, words.IPV4_CHECKSUM), ipv4_rise)
            m.d.sync += words.word(data, words.IPV4_CHECKSUM).eq(~total)
