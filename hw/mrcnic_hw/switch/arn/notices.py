"""The notices that one port receives and sends."""

from amaranth.hdl import Cat, Const, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.arn import NOTICE_ROWS, NOTICE_SOURCE
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.bits import swap_bytes
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.link.own_frames import offer_frame
from mrcnic_hw.switch.header import Header
from mrcnic_hw.switch.parser import PARSED

_DESTINATION = bytes.fromhex("0180c200000e")
_START = bytes.fromhex("88b5 03 00 ff 40")
"""The EtherType; the type, a failure; the version; the metric, the worst; and that a path's id follows."""
_HEADER, _FIRST_ROW, _LOST = range(12, 18), range(18, 22), range(22, 26)
_ROW_BITS = NOTICE_ROWS.bit_length() - 1


class Notice(data.StructLayout):
    """A bit for each row of one `word` of the table that the sender has `lost`."""

    def __init__(self, config: SwitchConfig) -> None:
        super().__init__({"word": range(notice_words(config)), "lost": min(NOTICE_ROWS, config.routes)})


class Avoidance(data.StructLayout):
    """With `valid`, a write of the `ports` to avoid for one `row`. Until `ready`, some row has had none."""

    def __init__(self, config: SwitchConfig) -> None:
        super().__init__({"row": range(config.routes), "ports": config.ports, "valid": 1, "ready": 1})


def notice_words(config: SwitchConfig) -> int:
    return -(-config.routes // NOTICE_ROWS)


def _octets(text: bytes) -> Const:
    return Const(int.from_bytes(text, "little"), 8 * len(text))


class NoticeReader(wiring.Component):
    """Recognise notices. Three cycles of latency, like the `Classifier`, and one frame a cycle.

    Only one of exactly 60 bytes counts, and only for rows that the table has.

    Members
    -------
    parsed : In(PARSED)
    listening : In
        The port leads to a switch.
    heard : Out
    """

    def __init__(self, config: SwitchConfig) -> None:
        self._config = config
        heard = stream.Signature(Notice(config), always_ready=True)
        super().__init__({"parsed": In(PARSED), "listening": In(1), "heard": Out(heard)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        header, notice = Header(self.parsed.header), Signal(Notice(self._config))
        first_row, lost = (swap_bytes(header.octets(span)) for span in (_FIRST_ROW, _LOST))
        m.d.comb += [notice.word.eq(first_row[_ROW_BITS:]), notice.lost.eq(lost)]
        known = (header.octets(_HEADER) == _octets(_START)) & (first_row == notice.word << _ROW_BITS)
        valid = self.parsed.valid & self.parsed.sound & self.listening & known
        for stage in range(3):
            later, held = (
                Signal(name=f"valid{stage}"),
                Signal.like(notice, name=f"held{stage}", reset_less=True),
            )
            m.d.sync += later.eq(valid)
            with m.If(valid):
                m.d.sync += held.eq(notice)
            valid, notice = later, held
        m.d.comb += [self.heard.valid.eq(valid), self.heard.payload.eq(notice)]
        return m


class NoticeSender(wiring.Component):
    """Put a notice between an output's frames, ahead of all that wait. Frames pass with no latency.

    Members
    -------
    wanted, notice : In
        `notice` must hold while it is `sending`.
    beginning, sending : Out
        It is offered from the cycle after `beginning`.
    frames : In(stream.Signature(Beat))
    beats : Out(stream.Signature(Beat))
    """

    def __init__(self, config: SwitchConfig) -> None:
        frames = stream.Signature(Beat(config.data_bits))
        super().__init__(
            {
                "wanted": In(1),
                "notice": In(Notice(config)),
                "sending": Out(1),
                "beginning": Out(1),
                "frames": In(frames),
                "beats": Out(frames),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        frames, beats, first_row, lost = self.frames, self.beats, Signal(32), Signal(NOTICE_ROWS)
        m.d.comb += [first_row.eq(self.notice.word << _ROW_BITS), lost.eq(self.notice.lost)]
        with m.If(self.sending):
            start = _octets(_DESTINATION + NOTICE_SOURCE + _START)
            offer_frame(m, beats, Cat(start, swap_bytes(first_row), swap_bytes(lost)))
            m.d.sync += self.sending.eq(~(beats.ready & beats.p.last))
        with m.Else():
            # A frame that has begun has a beat in every cycle, so a gap lies between two.
            m.d.comb += forward(frames, beats)
            m.d.comb += self.beginning.eq(self.wanted & (~frames.valid | frames.ready & frames.p.last))
            m.d.sync += self.sending.eq(self.beginning)
        return m
