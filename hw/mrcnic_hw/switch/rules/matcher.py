"""Each frame, held back until the rules have seen its header."""

from functools import reduce
from operator import or_, xor

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mrcnic_hw.abi.rules import WINDOW
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.lib.axi import MacBeat
from mrcnic_hw.lib.bits import swap_bytes
from mrcnic_hw.lib.fifo import Fifo
from mrcnic_hw.switch import words
from mrcnic_hw.switch.mesh import Settings

ACTIONS = data.StructLayout({"drop": 1, "classed": 1, "traffic_class": 3})
VERDICT = data.StructLayout({"actions": ACTIONS, "hashing": 1, "key": 16})
"""What is to be done with a frame. With `hashing`, `key` stands for its ports and flow label."""

_VERDICT_CYCLES = 3
"""From the last beat of the window until the frame may pass."""


class Matcher(wiring.Component):
    """Extract words from each frame, and give it the first rule that they match. It never stalls.

    A frame's first beat passes three cycles after the beat that ends the window, or the frame if that is
    shorter. The others follow at one a cycle, each at least two cycles after it came. So neither FIFO fills.

    Members
    -------
    settings : In(Settings)
    beat, beat_valid : In
    passed, passed_valid, verdict : Out
        The same beats, each with its frame's verdict.
    hits : Out
        For one cycle, the bit of the rule that a frame got.
    busy : Out
    """

    def __init__(self, config: SwitchConfig) -> None:
        if not config.rules:
            raise ValueError("a match stage needs rules above 0")
        self._config = config
        self._window_beats = -(-WINDOW.stop // config.data_bytes)
        super().__init__(
            {
                "settings": In(Settings(config)),
                "beat": In(MacBeat(config.data_bits)),
                "beat_valid": In(1),
                "passed": Out(MacBeat(config.data_bits)),
                "passed_valid": Out(1),
                "verdict": Out(VERDICT),
                "hits": Out(config.rules),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beat, depth = self.beat, self._window_beats + _VERDICT_CYCLES
        m.submodules.beats = beats = Fifo(MacBeat(self._config.data_bits), depth)
        m.submodules.verdicts = verdicts = Fifo(VERDICT, depth)
        index, extracted = Signal(range(self._window_beats + 1)), Signal()
        in_window = self.beat_valid & (index != self._window_beats)
        m.d.sync += extracted.eq(in_window & (beat.last | (index == self._window_beats - 1)))
        with m.If(self.beat_valid):
            m.d.sync += index.eq(Mux(beat.last, 0, index + in_window))

        is_ip, keys = self._extract(m, index)
        self._match(m, extracted & is_ip, keys, verdicts.i.payload)
        m.d.comb += [
            beats.i.payload.eq(beat),
            beats.i.valid.eq(self.beat_valid),
            verdicts.i.valid.eq(extracted),
            beats.o.ready.eq(verdicts.o.valid),
            verdicts.o.ready.eq(beats.o.valid & beats.o.p.last),
            self.passed.eq(beats.o.payload),
            self.passed_valid.eq(beats.o.valid & verdicts.o.valid),
            self.verdict.eq(verdicts.o.payload),
            self.busy.eq(~beats.empty),
        ]
        return m

    def _extract(self, m: Module, index: Value) -> tuple[Value, list[Signal]]:
        """Whether the frame is IP, and its words. They hold until a cycle after the next frame begins."""
        beat, size, places = self.beat, self._config.data_bytes, self.settings.extractors
        ethertype = words.word(beat.data, words.ETHERTYPE)
        has_type = (index == words.ETHERTYPE // size) & beat.keep[words.ETHERTYPE % size + 1]
        is_ip, was_ipv6 = Signal(), Signal()
        ipv6, lane_bits = Mux(has_type, ethertype[-1], was_ipv6), exact_log2(size // 2)
        keys = [Signal(16, name=f"key{number}") for number in range(self._config.extractors)]
        with m.If(self.beat_valid):
            with m.If(index == 0):
                m.d.sync += Cat(is_ip, *keys).eq(0)
            with m.If(has_type):
                m.d.sync += is_ip.eq(ethertype.matches(words.ETHERTYPE_IPV4, words.ETHERTYPE_IPV6))
                m.d.sync += was_ipv6.eq(ipv6)
            for number, key in enumerate(keys):
                place = Signal(7, name=f"place{number}")
                choices = (places[f"ipv{version}_word{number}"] + WINDOW.start // 2 for version in (6, 4))
                m.d.comb += place.eq(Mux(ipv6, *choices))
                lane = place[:lane_bits]
                with m.If((index == place[lane_bits:]) & beat.keep[1::2].bit_select(lane, 1)):
                    m.d.sync += key.eq(swap_bytes(beat.data.word_select(lane, 16)))
        return is_ip, keys

    def _match(self, m: Module, valid: Value, keys: list[Signal], verdict: data.View) -> None:
        rules = [getattr(self.settings, f"rule{number}") for number in range(self._config.rules)]
        matched, first, spent = (Signal(len(rules), name=name) for name in ("matched", "first", "spent"))
        enabled, once = (Cat(rule[name] for rule in rules) for name in ("enable", "once"))
        for number, rule in enumerate(rules):
            wrong = Cat((key ^ rule[f"value{at}"]) & rule[f"mask{at}"] for at, key in enumerate(keys))
            m.d.comb += matched[number].eq(valid & rule.enable & ~spent[number] & ~wrong.any())
            m.d.comb += first[number].eq(matched[number] & ~matched[:number].any())
        m.d.sync += [spent.eq((spent | first & once) & enabled), self.hits.eq(first)]

        def chosen(name: str) -> Value:
            return reduce(or_, (Mux(first[number], rule[name], 0) for number, rule in enumerate(rules)))

        hashed = Signal(len(keys))
        m.d.comb += [
            *(verdict.actions[name].eq(chosen(name)) for name, _ in ACTIONS),
            verdict.hashing.eq(chosen("hashing")),
            hashed.eq(chosen("hashed")),
            verdict.key.eq(reduce(xor, (Mux(hashed[at], key, 0) for at, key in enumerate(keys)))),
        ]
