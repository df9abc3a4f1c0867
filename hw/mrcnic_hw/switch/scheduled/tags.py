"""The tag that stands in a frame's source address between two edges, and the notes that they exchange."""

from amaranth.hdl import Cat, Const, Module, Signal, Value
from amaranth.lib import data

from mrcnic_hw.abi.scheduled import NOTE_DESTINATION
from mrcnic_hw.abi.switch import MIN_FRAME_BYTES
from mrcnic_hw.lib.bits import swap_bytes
from mrcnic_hw.switch import words

SOURCE_MAC = slice(48, 96)
"""Of a first beat."""
TAG = data.StructLayout({"number": 16, "slot": 16, "turn": 8, "kind": 8})
"""The `number` of a request, or in data the cells from this frame's start to its container's end."""
NOTE = data.StructLayout({"number": 16, "slot": 16, "kind": 8, "peer": 16})

_NO_NEXT_HEADER, _HOP_LIMIT, _PREFIX = 59, 255, 0xFD00


def tag_of(first_beat: Value) -> data.View:
    return TAG(swap_bytes(first_beat[SOURCE_MAC]))


def note_beat(m: Module, note: data.View, *, own: Value, dscp: Value) -> Value:
    """The whole frame, as a `Beat`: IPv6 with nothing in it, so that any switch routes it as control."""
    tag, octets = Signal(TAG), Signal(8 * MIN_FRAME_BYTES + 32)
    m.d.comb += [tag.kind.eq(note.kind), tag.slot.eq(note.slot), tag.number.eq(note.number)]
    m.d.comb += octets[:96].eq(
        Cat(Const(int.from_bytes(NOTE_DESTINATION, "little"), 48), swap_bytes(tag.as_value()))
    )
    fields = {
        words.ETHERTYPE: words.ETHERTYPE_IPV6,
        words.IP_START: Cat(Const(0, 6), dscp, Const(6, 4)),
        words.IPV6_LENGTH: MIN_FRAME_BYTES - words.IPV6_UNCOUNTED_BYTES,
        words.IPV6_NEXT_HEADER: _NO_NEXT_HEADER << 8 | _HOP_LIMIT,
        words.IPV6_SOURCE[0]: _PREFIX,
        words.IPV6_SOURCE[-1]: own,
        words.IPV6_DESTINATION[0]: _PREFIX,
        words.IPV6_DESTINATION[-1]: note.peer,
    }
    m.d.comb += [words.word(octets, offset).eq(value) for offset, value in fields.items()]
    return Cat(octets, Const((1 << MIN_FRAME_BYTES) - 1, len(octets) // 8), Const(1, 1))
