"""The sending side of Ultra Ethernet: a send ring, bound to a peer that knows nothing of it."""

from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv6Address, ip_address
from secrets import randbits
from typing import Any

from mrcnic_firmware.completions import CompletionQueue, WorkQueue
from mrcnic_firmware.errors import DriverError
from mrcnic_firmware.hardware import PATIENCE
from mrcnic_firmware.options import QpAttributes
from mrcnic_firmware.qp import QueuePair, State
from mrcnic_firmware.send_ring import SendRing, Write
from mrcnic_firmware.takeover import await_close
from mrcnic_hw.abi.commands import QP_CONTEXT, Op
from mrcnic_hw.abi.rings import MAX_RING_ENTRIES, Status
from mrcnic_hw.abi.uet import CONTEXT, STATUS_OF_CODE, UET_CONTEXT, UET_WQE, Phase
from mrcnic_hw.abi.units import within

_USES = 1 << UET_CONTEXT.fields["use"].bits


@dataclass(frozen=True, kw_only=True)
class UetAddress:
    """Where a write goes, within the sender's own job. `ip` may be given as text."""

    ip: IPv4Address | IPv6Address
    mac: int
    """Of the next hop."""
    pid: int = 0
    """The process: its PIDonFEP."""
    index: int = 0
    """The resource index within that process."""
    generation: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "ip", ip_address(self.ip))
        within("mac", self.mac, 0, (1 << QP_CONTEXT.fields["remote_mac"].bits) - 1)
        UET_WQE.pack(**self.resource)

    @property
    def resource(self) -> dict[str, int]:
        return {"pid": self.pid, "index": self.index, "generation": self.generation}


class _UetRing(SendRing):
    survives = frozenset({*STATUS_OF_CODE.values(), Status.REMOTE_OPERATION_ERROR})
    resource: dict[str, int]

    def encode(self, write: Write, signaled: bool) -> bytes:
        fields = write.fields(signaled)
        for low, high in (("remote_key", "key_high"), ("immediate", "immediate_high")):
            fields[high], fields[low] = divmod(within(low, fields[low], 0, (1 << 64) - 1), 1 << 32)
        return UET_WQE.to_bytes(**fields, **self.resource)


class UetQp(QueuePair):
    """What `create_qp` gives for UET. The NIC opens its delivery context, and closes it when it is idle.

    In its writes the key and the `immediate`, which is the header data, have 64 bits, and `remote_address`
    is the buffer offset. One that the target refuses fails alone.
    """

    ring = _UetRing
    _sends: _UetRing

    def bind(self, to: UetAddress, *, job: int, initiator: int = 0, psn: int | None = None) -> None:
        """Enter `RTS`, and send nothing. The first PSN has 32 bits, and is random unless one is given."""
        self._must_be("be bound", State.RESET, State.INIT)
        self.evs.check_ip(to.ip.version)
        first = randbits(32) if psn is None else within("psn", psn, 0, (1 << 32) - 1)
        psn_high, send_psn = divmod(first, 1 << 24)
        use = self.number // self._hardware.sizes["qps"] % _USES
        own = {"initiator": initiator, "job": job, "psn_high": psn_high, "use": use}
        UET_CONTEXT.pack(**own)
        self._own_fields = own | self._hardware.uet.fields(CONTEXT)
        self._context |= {"send_psn": send_psn, "ipv6": to.ip.version == 6}
        self._ip, self._address = type(to.ip)(0), to
        self._sends.resource = to.resource
        alike = replace(self.attributes, number=0, mac=to.mac, ip=to.ip, immediates=MAX_RING_ENTRIES)
        super()._open(alike, send_side=True)

    def post(self, *writes: Write, to: UetAddress | None = None) -> None:
        """They go to the address that it was bound to, or `to` another on the same host."""
        if self.peer:
            if to and to.ip != self.peer.ip:
                raise ValueError(f"QP {self.number} is bound to {self.peer.ip}, and cannot write to {to.ip}")
            self._sends.resource = (to or self._address).resource
        super().post(*writes)

    @property
    def immediate_room(self) -> int:
        return self.send_room

    @property
    def idle(self) -> bool:
        """All its writes have completed, and been polled."""
        return not self._sends.pending

    def close_context(self) -> bool:
        """Of an idle QP, and wait a while for the target to agree. Says whether the context has closed."""
        self._must_be("close its context", State.RTS, State.ERROR)
        self._hardware.write("command", op=Op.TUNE_QP, index=self.index)
        return await_close(self._hardware, self.index, PATIENCE if self.idle else 1)

    def query(self) -> dict[str, int]:
        """With the fields of `uet_report`."""
        report = super().query() | self._hardware.read("uet_report")
        return report | {"phase": Phase(report["phase"])}

    def tune(self, **_: Any) -> None:
        raise DriverError("a UET QP has nothing to tune: give the NIC its UetOptions")

    def post_receives(self, *wr_ids: int) -> None:
        raise DriverError("a UET QP only sends; a listener takes what peers write")

    @property
    def _rings(self) -> list[tuple[CompletionQueue, WorkQueue]]:
        return [(self.send_cq, self._sends)]

    def _drain(self) -> None:
        """A QP that fails closes its context."""
        super()._drain()
        await_close(self._hardware, self.index)

    def _open(self, peer: QpAttributes, *, send_side: bool) -> None:
        raise DriverError("a UET QP is not connected to another; bind it to an address")
