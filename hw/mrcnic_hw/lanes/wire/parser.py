"""From a frame to its form and rows of payload."""

from copy import copy

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, PureInterface

from mrcnic_hw.lanes.wire.beats import Grid
from mrcnic_hw.lanes.wire.fields import Fields, parsed_beat
from mrcnic_hw.lanes.wire.forms import Forms
from mrcnic_hw.lanes.wire.headers import IP_WORD, OUTER_WORDS, PROTOCOL_UDP, WORD_BITS
from mrcnic_hw.lanes.wire.icrc import IcrcSum, residue
from mrcnic_hw.lanes.wire.trailer import cancelling
from mrcnic_hw.lanes.wire.unwrapper import ORIGIN, Unwrapper
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.protocol import WRITES

_UNWRAPPED = ("data", "last", "at", "index", "link", "last_byte")
_IDENTIFIED = ("form", "ports", "admitted")


def _copy(target: PureInterface, source: PureInterface | Unwrapper, names: tuple[str, ...]) -> list:
    return [getattr(target, name).eq(getattr(source, name)) for name in names]


class FrameParser(wiring.Component):
    """Find the headers, payload and iCRC of each frame. It judges nothing, and never stalls.

    Members
    -------
    frames : In(stream.Signature(Beat))
        Of any length, with or without gaps.
    mac, member : In
        For the `Unwrapper`.
    udp_ports : In, one for each transport
    protocols, low_first : In, only if any transport is native, or unpadded
        Each one's IP protocol without UDP; and the order of a plain CRC's bytes.
    early, late : Out(parsed_beat)
        The same beats, one cycle apart. A frame's last is `early` three cycles after it arrives.
    row : Out
        The data of `late`, a cycle later.
    row_valid : Out
        It holds payload of a write. In the cycle after a last row, only if it starts in the first beat.
    intact : Out
        With the last row: the iCRC is right.
    busy : Out
    """

    def __init__(self, data_bits: int, forms: Forms) -> None:
        self._forms = forms
        self._grid = Grid(data_bits, forms.header_words, ORIGIN)
        self._parsed = (*_UNWRAPPED, *_IDENTIFIED, "icrc_word", *["pad"] * forms.unpadded)
        super().__init__(
            {
                "frames": In(stream.Signature(Beat(data_bits))),
                "mac": In(48),
                "member": In(1, init=1),
                "udp_ports": In(16).array(len(forms.framings)),
                **({"protocols": In(8).array(len(forms.framings))} if forms.native else {}),
                **({"low_first": In(1)} if forms.unpadded else {}),
                "early": Out(parsed_beat(data_bits, forms)),
                "late": Out(parsed_beat(data_bits, forms)),
                "intact": Out(1),
                "row_valid": Out(1),
                "row": Out(data_bits),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.unwrapper = unwrapper = Unwrapper(self._grid)
        wiring.connect(m, wiring.flipped(self.frames), unwrapper.frames)
        m.d.comb += [unwrapper.mac.eq(self.mac), unwrapper.member.eq(self.member)]
        aligned = parsed_beat(self._grid.data_bits, self._forms).create(path=("aligned",))
        m.d.comb += [
            *_copy(aligned, unwrapper, ("valid", *_UNWRAPPED)),
            aligned.form.ipv6.eq(unwrapper.link.ipv6),
        ]

        formed = self._stage(m, "formed", aligned, _UNWRAPPED)
        self._find_form(m, aligned, formed)
        summed = self._stage(m, "summed", formed, self._parsed)
        self._pick_rows(m, summed, self._check_icrc(m, formed, summed))
        m.d.comb += [
            *_copy(self.early, formed, ("valid", *self._parsed)),
            *_copy(self.late, summed, ("valid", *self._parsed)),
            self.busy.eq(unwrapper.busy | formed.valid | summed.valid),
        ]
        return m

    def _stage(self, m: Module, name: str, earlier: PureInterface, copied: tuple[str, ...]) -> PureInterface:
        stage = earlier.signature.create(path=(name,))
        for member in self._parsed:
            # Any first `form` would do, but an unknown one spreads in a four-state simulator.
            reset_less = member not in _IDENTIFIED
            held = Signal.like(getattr(stage, member), name=f"{name}_{member}", reset_less=reset_less)
            setattr(stage, member, held)
        m.d.sync += stage.valid.eq(earlier.valid)
        with m.If(earlier.valid):
            m.d.sync += _copy(stage, earlier, copied)
        return stage

    def _find_form(self, m: Module, aligned: PureInterface, formed: PureInterface) -> None:
        fields = Fields(m, self._forms, aligned)
        with m.If(aligned.valid):
            m.d.sync += formed.form.ipv6.eq(aligned.form.ipv6)
            with m.If(aligned.at[0]):
                m.d.sync += formed.icrc_word.eq(-1)
        for name, uncounted in (("ipv4", IP_WORD), ("ipv6", IP_WORD + OUTER_WORDS)):
            for length in fields.passing(name, "length"):
                m.d.sync += formed.icrc_word.eq(self._forms.words(length, uncounted - 1 - ORIGIN))
                if self._forms.unpadded:
                    m.d.sync += formed.pad.eq(-length[:2])

        # The first transport stands unless a later one has both the port and the opcode.
        ports, transport = Signal.like(formed.ports), Signal.like(formed.form.transport)
        m.d.comb += [ports.eq(formed.ports), transport.eq(formed.form.transport)]
        m.d.sync += [formed.ports.eq(ports), formed.form.transport.eq(transport)]
        if self._forms.native:
            fields = Fields(m, self._forms, self._find_carrier(m, aligned, formed, ports))
        for port in fields.passing("udp", "destination"):
            m.d.comb += ports.eq(Cat(port == own for own in self.udp_ports))
        for number, framing in enumerate(self._forms.framings):
            for word in fields.passing("lead", "word"):
                admitted, operation = framing.identify(word)
                with m.If(not number or ports[number] & admitted):
                    m.d.comb += transport.eq(number)
                    m.d.sync += [formed.admitted.eq(admitted), formed.form.operation.eq(operation)]
                    if (optional := framing.implies_option(word)) is not None:
                        m.d.sync += formed.form.optional.eq(optional)
            if framing.option:
                with m.If(transport == number):
                    Fields(m, Forms([framing]), aligned).capture(formed.form.optional, *framing.option)

    def _find_carrier(
        self, m: Module, aligned: PureInterface, formed: PureInterface, ports: Value
    ) -> PureInterface:
        """The beat, with whether it is native. Such a frame's protocol stands for its port."""
        beat, framings = copy(aligned), self._forms.framings
        beat.form = form = Signal(self._forms.layout, name="carried_form")
        m.d.comb += [form.ipv6.eq(aligned.form.ipv6), form.native.eq(formed.form.native)]
        m.d.sync += formed.form.native.eq(form.native)
        for name in ("ipv4", "ipv6"):
            for protocol in Fields(m, self._forms, aligned).passing(name, "protocol"):
                own = (
                    each.native & (protocol == p) for each, p in zip(framings, self.protocols, strict=True)
                )
                m.d.comb += [form.native.eq(protocol != PROTOCOL_UDP), ports.eq(Cat(own))]
        return beat

    def _check_icrc(self, m: Module, formed: PureInterface, summed: PureInterface) -> Signal:
        """Returns whether `summed` has a word that precedes the iCRC."""
        grid, low = self._grid, self._grid.slot_bits
        icrc_beat, icrc_slot = formed.icrc_word[low:], formed.icrc_word[:low]
        passed, before_icrc, counted = Signal(), Signal(), Signal(grid.words)
        arrived = formed.index == icrc_beat
        m.d.sync += before_icrc.eq(0)
        with m.If(formed.valid):
            m.d.sync += passed.eq((passed | arrived) & ~formed.last)
            with m.If(~passed):
                m.d.comb += counted.eq(Mux(arrived, (2 << icrc_slot) - 1, -1))
                m.d.sync += before_icrc.eq(~arrived | (icrc_slot != 0))

        final_slot, transport, intact = Signal(low), Signal.like(summed.form.transport), {}
        m.d.sync += [final_slot.eq(summed.icrc_word), transport.eq(summed.form.transport)]
        for number, crc in enumerate(dict.fromkeys(self._forms.crcs)):
            m.submodules[f"icrc{number}"] = icrc = IcrcSum(grid, crc, turnable=False)
            beat = cancelling(m, crc, formed, self.low_first) if crc.zeros else formed.data
            m.d.comb += [icrc.data.eq(beat), icrc.at.eq(formed.at)]
            m.d.comb += [icrc.ipv6.eq(formed.form.ipv6), icrc.counted.eq(counted)]
            if crc.zeros and self._forms.native:
                m.d.comb += icrc.native.eq(formed.form.native)
            residues = Array(Const(residue(crc, zeros), WORD_BITS) for zeros in reversed(range(grid.words)))
            intact[crc] = icrc.state == (0 if crc.zeros else residues[final_slot])
        m.d.comb += self.intact.eq(self._forms.of_own_crc(transport, intact))
        return before_icrc

    def _pick_rows(self, m: Module, summed: PureInterface, before_icrc: Value) -> None:
        started, row = Signal(), Signal.like(self.row, reset_less=True)
        first_beat = self._forms.planned(summed.form, lambda plan: self._grid.locate(plan.end)[0])
        starting = summed.form.operation.matches(*WRITES) & summed.at.bit_select(first_beat, 1)
        m.d.sync += self.row_valid.eq(before_icrc & (started | starting))
        with m.If(summed.valid):
            m.d.sync += [started.eq((started | starting) & ~summed.last), row.eq(summed.data)]
        m.d.comb += self.row.eq(row)
