"""The table of memory regions, and the check of an access against it."""

from functools import partial

from amaranth.hdl import Cat, Module, ShapeLike, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw import in_band
from mrcnic_hw.abi.commands import REGION
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.layout import copy_fields, subset
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.stage import Stage
from mrcnic_hw.messages import Command, argument

_VA_BITS = REGION.fields["start"].bits


def _row(config: NicConfig) -> data.StructLayout:
    sized = dict.fromkeys(("size", "bus_address"), config.address_bits)
    return data.StructLayout(subset(REGION, "enabled", "pd", "key", "start") | sized)


class RegionPort(wiring.Signature):
    """A reader of the table. `row` is good in the cycle after `index` is taken. `lock` holds off changes."""

    def __init__(self, config: NicConfig) -> None:
        index = stream.Signature(range(config.regions))
        super().__init__({"index": Out(index), "row": In(_row(config)), "lock": Out(1)})


class RegionCheck(wiring.Component):
    """Check each access against its region, and translate its virtual address.

    Three cycles of latency, one access every other cycle. No access is taken in the same cycle as a command:
    that applies to exactly the accesses taken after it, and no row is read while it is written.

    Parameters
    ----------
    cargo
        The shape of what travels along with each access.
    length_bits
        The width of an access's length.
    remote
        The accesses are a peer's writes, which need `remote_write`.
    eager
        It takes an access in every cycle. With guests, each result must be taken at once.
    guests, borrowed
        So many other checks read its table, when it does not; or it has no table, and is such a guest.

    Members
    -------
    command : In(stream.Signature(Command))
        `SET_REGION`, which waits only for a guest's lock.
    guests : In(RegionPort).array(guests)
    table : Out(RegionPort), if `borrowed`, in place of those two
    expecting : In, likewise
        An access is about to be offered, and must see the table as it is now.
    accesses : In, a stream of `key`, `pd`, `va`, `length` and `cargo`
    results : Out, a stream of `passed`, the bus `address` if so, and `cargo`
        Where contexts open in band, a peer's access may have `any_pd`, and its result has the `region`.
    """

    def __init__(
        self,
        config: NicConfig,
        cargo: ShapeLike,
        *,
        length_bits: int,
        remote: bool,
        guests: int = 0,
        borrowed: bool = False,
        eager: bool = False,
    ) -> None:
        self._config, self._remote, self._borrowed, self._eager = config, remote, borrowed, eager
        access = {**subset(REGION, "key", "pd"), "va": _VA_BITS, "length": length_bits, "cargo": cargo}
        result = {"passed": 1, "address": config.address_bits, "cargo": cargo}
        self._telling = (
            {"region": in_band.Region} if remote and not borrowed and config.in_band is not None else {}
        )
        if self._telling:
            access, result = access | {"any_pd": 1}, result | self._telling
        own = {"command": In(stream.Signature(Command)), "guests": In(RegionPort(config)).array(guests)}
        super().__init__(
            {
                **({"table": Out(RegionPort(config)), "expecting": In(1)} if borrowed else own),
                "accesses": In(stream.Signature(data.StructLayout(access))),
                "results": Out(stream.Signature(data.StructLayout(result))),
                "busy": Out(1),
            }
        )

    def _keep_table(self, m: Module) -> wiring.PureInterface:
        m.submodules.table = table = Ram(_row(self._config), self._config.regions)
        given, own = argument(self.command.p, REGION), RegionPort(self._config).create()
        m.d.comb += [
            *copy_fields(table.write_data, given),
            table.write_data.enabled.eq(given.enabled & (given.remote_write | (not self._remote))),
            table.write_address.eq(self.command.p.index),
            table.write_enable.eq(self.command.valid & self.command.ready),
            self.command.ready.eq(~Cat(guest.lock for guest in self.guests).any()),
        ]
        free = ~table.write_enable
        for reader in (own, *self.guests):
            m.d.comb += [reader.index.ready.eq(free), reader.row.eq(table.read_data)]
            with m.If(reader is own or free):
                m.d.comb += table.read_address.eq(reader.index.payload)
            free &= ~reader.index.valid
        m.d.comb += table.read_enable.eq(~free & ~table.write_enable)
        return own

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits, table = self._config.address_bits, self.table if self._borrowed else self._keep_table(m)
        stage = partial(Stage, eager=self._eager)
        access, region = stage("access", self.accesses.payload.shape()), table.row
        measures = {
            "granted": 1,
            "offset": signed(_VA_BITS + 1),
            "last_offset": signed(max(bits, len(access.p.length)) + 1),
            "bus_address": bits,
        }
        measured = stage("measured", data.StructLayout(measures | self._telling))
        # Unless `eager`, the cargo waits in `access` while it is measured, which spares a copy of it.
        cargo = access.p.cargo
        if self._eager:
            cargo = Signal.like(cargo, name="cargo", reset_less=True)
            with m.If(access.ready):
                m.d.sync += cargo.eq(access.p.cargo)
        has_room = ~measured.valid | measured.ready
        m.d.comb += [
            table.index.payload.eq(self.accesses.p.key),
            table.index.valid.eq(self.accesses.valid & access.free & has_room),
            table.lock.eq(self._borrowed and self.expecting | self.accesses.valid),
        ]
        with access.load(m, self.accesses, when=table.index.ready & has_room):
            m.d.sync += access.p.eq(self.accesses.p)
        with measured.load(m, access):
            m.d.sync += [
                measured.p.granted.eq(
                    region.enabled & (region.key == access.p.key) & (region.pd == access.p.pd)
                ),
                measured.p.offset.eq(access.p.va - region.start),
                measured.p.last_offset.eq(region.size - access.p.length),
                measured.p.bus_address.eq(region.bus_address),
            ]
            if self._telling:
                known = region.enabled & (region.key == access.p.key)
                m.d.sync += [measured.p.region.known.eq(known), measured.p.region.pd.eq(region.pd)]
                with m.If(access.p.any_pd):
                    m.d.sync += measured.p.granted.eq(known)

        result = stage("result", self.results.payload.shape())
        offset, last_offset = measured.p.offset, measured.p.last_offset
        inside = ~offset[bits:].any() & ~last_offset[-1] & (offset[:bits] <= last_offset[:bits])
        with result.load(m, measured):
            m.d.sync += [
                result.p.passed.eq(measured.p.granted & inside),
                result.p.address.eq(measured.p.bus_address + offset[:bits]),
                result.p.cargo.eq(cargo),
                *(result.p[name].eq(measured.p[name]) for name in self._telling),
            ]
        m.d.comb += [
            *forward(result, self.results),
            self.busy.eq(access.valid | measured.valid | result.valid),
        ]
        return m
