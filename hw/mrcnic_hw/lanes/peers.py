"""What a transmit lane knows of each QP and EV."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import EV, QP_CONTEXT, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lib.layout import copy_fields, subset
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.messages import Command, argument

USID_BITS = EV.fields["usids"].bits
_ADDRESSES = subset(QP_CONTEXT, "remote_ip", "remote_mac", "pkey", "remote_qpn", "ipv6", "encapsulation")
_KEPT = _ADDRESSES | subset(QP_CONTEXT, "trimmable", "enabled", "epoch") | {"local_qpn": 16}
_CLASS = subset(QP_CONTEXT, "own_dscp", "dscp", "pausable", "priority")


def peer_layout(transports: int, *, with_class: bool = True) -> data.StructLayout:
    return data.StructLayout(_KEPT | {"transport": range(transports)} | (_CLASS if with_class else {}))


class Peers(wiring.Component):
    """The addresses of each QP, and the uSIDs of each of its EVs on this lane's ports.

    Nothing that is read while `storing` may be used. Without PFC, a QP's class reads as 0.

    Members
    -------
    command, storing : In
        A `SET_QP` or `SET_EV` is carried out while `storing` is high, which must be for two cycles.
    stored : Out
        This is the second.
    read, qp, port, k : In
        `peer` and `usids` show them in the next cycle.
    follow : In
        In the next cycle `srh_usids` shows the EV that `usids` shows now.
    peer, usids, srh_usids : Out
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
                "follow": In(1),
                "peer": Out(peer_layout(transports)),
                "usids": Out(USID_BITS),
                "srh_usids": Out(USID_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, command, ev = self._config, self.command, argument(self.command, EV)
        kept = peer_layout(self._transports, with_class=config.has_pfc)
        m.submodules.addresses = addresses = Ram(kept, config.qps)
        wanted = Cat(self.k, self.port, self.qp)
        shown = Signal.like(wanted)
        m.d.sync += self.stored.eq(self.storing & ~self.stored)
        with m.If(self.read):
            m.d.sync += shown.eq(wanted)
        m.d.comb += [
            addresses.write_address.eq(command.index),
            *copy_fields(addresses.write_data, argument(command, QP_CONTEXT)),
            addresses.write_data.transport.eq(command.transport),
            addresses.write_enable.eq(self.storing & (command.op == Op.SET_QP)),
            *addresses.read(self.qp, when=self.read),
            self.peer.eq(addresses.read_data),  # The class is last.
        ]
        named = Cat(ev.k[: len(self.k)], ev.port[: len(self.port)], command.index)
        for name, row, reading in (("usids", wanted, self.read), ("srh_usids", shown, self.follow)):
            m.submodules[name] = routes = Ram(USID_BITS, 1 << len(wanted))
            m.d.comb += [
                *routes.write(named, ev[name], when=self.storing & (command.op == Op.SET_EV)),
                *routes.read(row, when=reading),
                getattr(self, name).eq(routes.read_data),
            ]
        return m
