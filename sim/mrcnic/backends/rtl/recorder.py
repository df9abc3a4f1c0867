"""Starting the recorder of `cpp/recorder.h` on a node, and taking its tracks."""

import ctypes
import struct
from collections.abc import Iterator
from ctypes import c_char_p, c_double, c_int32

import numpy

from mrcnic.backends.recording import FIRST_INTERVAL_NS, Measure, Track
from mrcnic.backends.rtl.designs import Design
from mrcnic.backends.rtl.library import Fabric
from mrcnic_hw.abi.commands import TICK_NS

_TRACK = struct.Struct("<4I")
"""The measure, subject, doublings and number of the cells that follow."""
_TAPS = {
    "requester_state": ("row", "state.cwnd"),
    "health": ("qp", "ev", "penalty", "bad"),
    "rc_requester_state": ("row", "state.rate"),
}
"""A switch has none of them, and a NIC those of its transports."""


class _Options(ctypes.Structure):
    _fields_ = (
        ("cells", c_int32),
        *((name, c_double) for name in ("period_ns", "first_interval_ns", "tick_ns")),
        ("pins", c_char_p * 6),
        ("fields", c_int32 * 2 * 8),
    )


def add_recorder(fabric: Fabric, node: int, design: Design, cells: int, period_ns: float) -> None:
    """Call it once the node has its links."""
    options = _Options(cells, period_ns, FIRST_INTERVAL_NS, TICK_NS)
    first = 0
    for number, (name, fields) in enumerate(_TAPS.items()):
        if tap := design.taps.get(name):
            options.pins[2 * number : 2 * number + 2] = [
                str(pin).encode() for pin in (tap["valid"], *tap["payload"])
            ]
            places = [tuple(tap["layout"][field][:2]) for field in fields]
            options.fields[first : first + len(fields)] = places
        first += len(fields)
    fabric.add_recorder(node, ctypes.byref(options))


def take_tracks(fabric: Fabric, slot: int, node: int) -> Iterator[Track]:
    length = ctypes.c_size_t()
    packed, start = ctypes.string_at(fabric.take_tracks(slot, length), length.value), 0
    while start < len(packed):
        measure, subject, doublings, count = _TRACK.unpack_from(packed, start)
        cells = numpy.frombuffer(packed, float, 2 * count, start + _TRACK.size).reshape(count, 2)
        yield Track(Measure(measure), node, subject, doublings, cells)
        start += _TRACK.size + cells.nbytes
