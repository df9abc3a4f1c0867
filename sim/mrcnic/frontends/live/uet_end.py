"""An end that speaks UET. It takes writes at once, and needs the peer's card only to send."""

from collections.abc import Callable
from typing import cast

from mrcnic.backends.base import Simulation
from mrcnic.frontends.live.card import Card
from mrcnic.frontends.live.end import End
from mrcnic.frontends.live.interface import Interface
from mrcnic.frontends.live.request import Request
from mrcnic_firmware import Status, UetAddress, UetOptions, UetQp
from mrcnic_hw.abi.uet import Phase


class UetEnd(End):
    region_address = 0

    def __init__(self, request: Request, simulation: Simulation, interface: Interface) -> None:
        super().__init__(request, simulation, interface)
        self._listener = self.nic.listen(self.card.job)
        self._qp.query()  # The NIC listens once this returns.

    @property
    def is_done(self) -> bool:
        """A sender stays until its context has closed."""
        if self.problem or not super().is_done:
            return bool(self.problem)
        report = self._qp.query()
        return report["phase"] == Phase.CLOSED and not report["closing"]

    def step(self, say: Callable[[str], None]) -> None:
        super().step(say)
        self.receiving &= not any(each.status is Status.OK for each in self._listener.poll())

    def _uet_options(self, pmtu: int) -> UetOptions:
        return UetOptions(native=self._request.native, pmtu=pmtu, idle_ns=1)

    def _join(self, peer: Card) -> None:
        own, theirs = self.card.attributes, peer.attributes
        for name in ("transport", "pmtu"):
            if (ours := getattr(own, name)) != (other := getattr(theirs, name)):
                raise ValueError(f"this end's {name} is {ours} and its peer's {other}; UET needs the same")
        if own.ip.version != theirs.ip.version:
            raise ValueError(f"this end uses IPv{own.ip.version} and its peer does not; use the same")
        to = UetAddress(
            ip=theirs.ip, mac=theirs.mac, pid=peer.pid, index=peer.index, generation=peer.generation
        )
        cast(UetQp, self._qp).bind(to, job=peer.job)
