"""What a transport tells the lanes. docs/design/lanes.md says how to write one."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence

from amaranth.hdl import Module, Value, ValueLike
from amaranth.lib import data, wiring

from mrcnic_hw.abi.records import Register
from mrcnic_hw.lanes.wire.fields import Fields
from mrcnic_hw.lanes.wire.forms import Framing
from mrcnic_hw.lib.layout import layout_of
from mrcnic_hw.protocol import Operation

ByHeader = Mapping[str, Mapping[str, ValueLike]]
"""Values by the names of a header and of its field."""


class Format(Framing):
    """A transport's frames, and how they stand for the engine's descriptors."""

    operations: Collection[Operation]
    """Those that it can send. Endpoint packets, which belong to no QP, go to the first that has them."""
    registers: Sequence[Register] = ()
    """Its own, which become inputs of the lanes."""
    takes_back = False
    """Its requester can go back to a request. So one that is paused is returned, and does not wait."""

    @abstractmethod
    def udp_port(self, lane: wiring.Component) -> ValueLike:
        """Its destination port. `lane` has the registers."""

    def protocol(self, lane: wiring.Component) -> ValueLike:
        """If it is `native`, its IP protocol. `compose` then says in `form` which frames are sent so."""
        return 0

    def crc_low_first(self, lane: wiring.Component) -> ValueLike:
        """If it is unpadded, whether its CRC has the low byte first. Only one format may be."""
        return 1

    @abstractmethod
    def compose(self, lane: wiring.Component) -> ByHeader:
        """The fields of a frame that is sent, from the members of the `Composer`.

        `envelope` and `form` count as headers. A field that no format fills is 0, and one that only others
        fill is arbitrary.
        """

    @abstractmethod
    def copies(self, packet: data.View) -> ByHeader:
        """The place of each received field in a `parsed_packet`."""

    def describe(self, m: Module, fields: Fields, parsed: data.View, packet: data.View) -> None:
        """Do what is more than a copy: keep it in `parsed`, or amend `packet`, which shows that register."""

    def namesakes(self, view: data.View, *headers: str) -> dict[str, dict[str, Value]]:
        """For each of its headers, the members of `view` that have the name of a field."""
        layouts = {name: self.headers[name].members for name in headers}
        return {name: {f: view[f] for f, _ in view.shape() if f in layouts[name]} for name in headers}


def crc_low_first(formats: Sequence[Format], lane: wiring.Component) -> ValueLike:
    (unpadded,) = (each for each in formats if each.pad is None)
    return unpadded.crc_low_first(lane)


def own_registers(formats: Sequence[Format]) -> dict[str, wiring.Member]:
    """The members through which a block sees the formats' registers."""
    return {own.name: wiring.In(layout_of(own)) for each in formats for own in each.registers}
