"""What a transmit lane knows of each QP and EV."""

from amaranth.hdl import Cat, Module, Mux, Signal, ValueLike
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import EV, QP_CONTEXT, Encapsulation, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.controllers import tagging
from mrcnic_hw.lib.layout import copy_fields, subset
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.messages import Command, argument
from mrcnic_hw.routes import ev_row, route_layout

USID_BITS = EV.fields["usids"].bits
_ADDRESSES = subset(QP_CONTEXT, "remote_ip", "remote_mac", "pkey", "remote_qpn", "ipv6", "encapsulation")
_KEPT = _ADDRESSES | subset(QP_CONTEXT, "trimmable", "enabled", "epoch") | {"local_qpn": 16}
_CLASS = subset(QP_CONTEXT, "own_dscp", "dscp", "pausable", "priority")
_NARROW_BITS = 64
"""Up to this width the uSIDs are in a frame's fifth beat or later, which leaves time for two registers."""


def peer_layout(transports: int, *, with_class: bool = True) -> data.StructLayout:
    return data.StructLayout(_KEPT | {"transport": range(transports)} | (_CLASS if with_class else {}))


class Peers(wiring.Component):
    """Each QP's addresses and its route on each of this lane's ports; and the uSIDs of those ports' EV rows.

    Nothing that is read while `storing` may be used. Without PFC, a QP's class reads as 0.

    Members
    -------
    command, storing : In
        A `SET_QP`, `SET_EV` or `SET_ROUTE` is carried out while `storing` is high, which must be for two
        cycles, and no sooner than the second after `start`.
    stored : Out
        This is the second.
    read, qp, port, k : In
        `peer` shows the QP in the next cycle.
    start : In
        A frame starts with the `peer` that is shown. `usids` and `srh_usids` are its own until the next
        `start`: from the next cycle on, or in a narrow lane from the third.
    peer, usids, srh_usids : Out
    tagged : Out, only if the NIC knows CSIG
        With `peer`: its writes get a tag.
    """

    def __init__(self, config: NicConfig, transports: int) -> None:
        self._config, self._transports = config, transports
        super().__init__(
            {
                "command": In(Command),
                "storing": In(1),
                "stored": Out(1),
                "read": In(1),
                "qp": In(range(config.qps)),
                "port": In(config.lane_port),
                "k": In(range(config.evs_per_port)),
                "start": In(1),
                "peer": Out(peer_layout(transports)),
                "usids": Out(USID_BITS),
                "srh_usids": Out(USID_BITS),
                **({"tagged": Out(1)} if tagging(config) else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, command = self._config, self.command
        kept = peer_layout(self._transports, with_class=config.has_pfc)
        m.submodules.addresses = addresses = Ram(kept, config.qps)
        m.d.sync += self.stored.eq(self.storing & ~self.stored)
        m.d.comb += [
            addresses.write_address.eq(command.index),
            *copy_fields(addresses.write_data, argument(command, QP_CONTEXT)),
            addresses.write_data.transport.eq(command.transport),
            addresses.write_enable.eq(self.storing & (command.op == Op.SET_QP)),
            *addresses.read(self.qp, when=self.read),
            self.peer.eq(addresses.read_data),  # The class is last.
        ]
        if tagging(config):
            m.submodules.tagged = tagged = Ram(1, config.qps)
            asks = (command.transport == 0) & argument(command, QP_CONTEXT).cc.matches(*tagging(config))
            m.d.comb += tagged.write(command.index, asks, when=addresses.write_enable)
            m.d.comb += [*tagged.read(self.qp, when=self.read), self.tagged.eq(tagged.read_data)]
        self._route(m)
        return m

    def _route(self, m: Module) -> None:
        """The QP's template goes into the last container of its stack, and into a copy of that."""
        config, command, ev = self._config, self.command, argument(self.command, EV)
        named_port = ev.port[: len(self.port)]
        layout = data.StructLayout({**route_layout(config).members, "usids": USID_BITS})
        m.submodules.routes = routes = Ram(layout, config.qps << len(self.port))
        m.d.comb += [
            routes.write_address.eq(Cat(named_port, command.index)),
            *copy_fields(routes.write_data, ev),
            routes.write_enable.eq(self.storing & (command.op == Op.SET_ROUTE)),
            *routes.read(Cat(self.port, self.qp), when=self.read),
        ]
        port, k = (_kept(m, each, self.read) for each in (self.port, self.k))
        route = data.View(layout, _kept(m, routes.read_data, self.start))
        in_address = _kept(m, self.peer.encapsulation != Encapsulation.SRH, self.start)
        narrow = config.data_bits <= _NARROW_BITS
        if narrow:
            port, k, started = _kept(m, port, self.start), _kept(m, k, self.start), _kept(m, self.start)
            row, reading = Cat(ev_row(route, k), port), started
        else:
            row, reading = Cat(ev_row(routes.read_data, k), port), self.start

        named = Cat(ev.row[: len(route.row)], named_port)
        for name, template in (("usids", Mux(in_address, route.usids, 0)), ("srh_usids", route.usids)):
            m.submodules[name] = rows = Ram(USID_BITS, 1 << len(row))
            m.d.comb += rows.write(named, ev[name], when=self.storing & (command.op == Op.SET_EV))
            m.d.comb += rows.read(row, when=reading)
            usids = rows.read_data ^ template
            m.d.comb += getattr(self, name).eq(_kept(m, usids) if narrow else usids)


def _kept(m: Module, value: ValueLike, when: ValueLike = 1) -> Signal:
    register = Signal(Cat(value).shape(), name="kept", reset_less=True)
    with m.If(when):
        m.d.sync += register.eq(value)
    return register
