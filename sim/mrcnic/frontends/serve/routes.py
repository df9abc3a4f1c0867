"""What the fabric's operator has decided for a QP: the scenario's settings, and the paths to each peer."""

import errno
from dataclasses import asdict, replace
from ipaddress import IPv6Address
from random import Random
from typing import NamedTuple

from mrcnic.frontends.serve.description import address_of
from mrcnic.frontends.serve.errors import Refusal
from mrcnic.run.devices import MAC_BASE, draw_entropy
from mrcnic.scenario import Plan
from mrcnic.scenario.routing import controller_for
from mrcnic_firmware.controller import PairPaths, Routing, Srh
from mrcnic_firmware.options import own_context
from mrcnic_hw.abi.commands import Encapsulation
from mrcnic_hw.abi.controllers import name_of, slots_of


class Peer(NamedTuple):
    """The other end of one QP of `host`."""

    host: int
    number: int
    seed: int
    entropy: int
    context: dict[str, int]


class Routes:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.options, self.locator, self.ports = plan.qp.options, plan.qp.nic.srv6_locator, plan.nic.ports
        self.congestion = self.options.congestion or plan.nscc
        self._controller = controller_for(plan.network, plan.routing, plan.srh, plan.qp.ip)
        self._hosts = {self.gid(host): host for host in range(plan.network.hosts)}

    def address(self, host: int) -> int:
        return address_of(host, self.options.ip)

    def gid(self, host: int) -> bytes:
        mapped = 0 if self.options.ip == 6 else int(IPv6Address("::ffff:0:0"))
        return IPv6Address(mapped | self.address(host)).packed

    def mbps(self, host: int) -> int:
        """Of all its planes together."""
        return round(1000 * self._plan.network.host_gbps[host] * self._plan.network.planes)

    def context(self, dscp: int = 0) -> dict[str, int]:
        """That of a QP that has no peer yet. With 0 it has the scenario's class."""
        options = replace(self.options, dscp=dscp) if dscp else self.options
        own = own_context(options, asdict(self._plan.nic))
        return own | {
            "cc": slots_of(self._plan.nic)[name_of(self.congestion)],
            "send_mpr": own["receive_mpr"],
            "receive_psn": options.psn,
            "receive_msn": options.msn,
            "receive_rqmsn": options.rqmsn,
        }

    def peer(self, host: int, gid: bytes, seed: int) -> Peer:
        if (peer := self._hosts.get(gid, host)) == host:
            raise Refusal(errno.EHOSTUNREACH, f"{IPv6Address(gid)} is not the GID of another host")
        random = Random(f"{self._plan.seed}/{host}/{peer}/{seed}")
        entropy, addresses = (
            draw_entropy(random),
            {"remote_mac": MAC_BASE + peer + 1, "remote_ip": self.address(peer)},
        )
        return Peer(host, peer, seed, entropy, addresses | {"seed": random.randrange(1, 1 << 16)})

    def paths(self, peer: Peer, evs_per_port: int) -> PairPaths:
        return self._controller.paths(peer.host, peer.number, evs_per_port, f"{self._plan.seed}/{peer.seed}")

    def must_carry(self, encapsulation: Encapsulation) -> None:
        """The switches are set up for the scenario's headers, and for shorter ones."""
        if encapsulation and self._plan.routing is not Routing.SRV6:
            raise Refusal(errno.EINVAL, 'EVs of SRv6 need fabric.routing = "srv6"')
        if encapsulation > Encapsulation.SRV6 and self._plan.srh is Srh.NONE:
            raise Refusal(errno.EINVAL, "EVs with an SRH need a fabric.srh other than none")
