"""Our NIC as the responder of one connection after another. Each request is dealt with before the next."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from mrcnic.addresses import Address
from mrcnic.backends.base import Simulation
from mrcnic.capture.pcap import Captured
from mrcnic.errors import DesignError
from mrcnic.frontends.replay.connections import Connection, Region, target_of
from mrcnic_firmware import Fabric, QpOptions
from mrcnic_firmware.defaults import with_defaults
from mrcnic_firmware.hardware import Hardware
from mrcnic_firmware.options import own_context
from mrcnic_firmware.ring import INDEX_MASK, CompletionRing
from mrcnic_firmware.takeover import clear
from mrcnic_hw.abi.commands import QP_CONTEXT, REGION, Op
from mrcnic_hw.abi.options import NicOptions
from mrcnic_hw.abi.rings import MIN_RING_ENTRIES, Status
from mrcnic_hw.abi.transports import TRANSPORTS

VERDICTS = (
    *("rx_foreign", "rx_malformed", "rx_bad_icrc", "rx_unknown_qp", "rx_not_ready", "rx_out_of_window"),
    *("rx_trimmed", "rx_duplicates", "rx_refused", "endpoint_dropped", "rx_out_of_sequence"),
    *("rx_bad_context", "rx_late_syn", "rx_unsupported", "rx_no_response_room"),
)
"""The counters that say why a request was not taken."""
_RECEIVES = 64
"""More than the immediates that one packet can deliver."""
_PATIENCE_NS = 100_000


@dataclass(frozen=True)
class Outcome:
    request: Any
    """A `Seen` or a `SeenUet`."""
    verdict: str | None
    """One of `VERDICTS`, or None if it was taken."""
    placed_bytes: int
    immediates: int
    """How many it delivered."""
    replies: list[Captured]


class Responder:
    """Also the NIC's `OutsideMemory`, which counts the payload and keeps none."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._host, self._plug = simulation, simulation.hosts[0], simulation.plugs[0]
        self.hardware = hardware = Hardware(self._host)
        clear(hardware, MIN_RING_ENTRIES)
        hardware.write("events", enabled=0)
        self._cq = CompletionRing(hardware, 2 * _RECEIVES)
        self._counts = {name: 0 for name in VERDICTS if name in hardware.registers.counters}
        hardware.set_up(NicOptions())
        self._settings: dict[str, dict[str, int]] = {}
        self._keys: dict[int, int] = {}
        self._placed_bytes = self._posted = 0
        self._host.attach(self)
        simulation.start()

    def read(self, address: int, length: int) -> tuple[bytes, int]:
        return bytes(length), 0

    def write(self, address: int, data: bytes) -> int:
        self._placed_bytes += len(data)
        return len(data)

    def replay(
        self, connection: Connection, settings: Mapping[str, int], regions: Mapping[int, Region]
    ) -> list[Outcome]:
        hardware = self.hardware
        index = connection.qp % hardware.sizes["qps"]
        self.set("fabric", control_pkey=settings.get("control_pkey", 0))
        if connection.qp != connection.endpoint_qp:
            self._open(index, connection, settings)
        outcomes = []
        for request in connection.requests:
            envelope, target = request.packet.envelope, target_of(request.packet)
            self.become(envelope.eth_dst, connection.responder)
            self.set("control", enabled=1, udp_port=envelope.udp_dport)
            if target and target.r_key in regions:
                self.offer(target.r_key, regions[target.r_key])
            outcomes.append(self.feed(request, request.frame, partial(self._delivered, index)))
        hardware.load(Op.SET_QP, index, QP_CONTEXT, enabled=0)
        self.withdraw_regions()
        return outcomes

    def become(self, mac: bytes, ip: Address) -> None:
        self.set("address", mac=int.from_bytes(mac), **{f"ipv{ip.version}": int(ip)})

    def withdraw_regions(self) -> None:
        while self._keys:
            self.hardware.load(Op.SET_REGION, self._keys.popitem()[0], REGION, enabled=0)

    def _open(self, index: int, connection: Connection, settings: Mapping[str, int]) -> None:
        options = QpOptions(
            ip=connection.requester.version,
            transport=connection.transport,
            pmtu=settings["pmtu"],
            mpr=settings.get("mpr"),
            pkey=settings["pkey"],
            sack_bytes=settings.get("sack_bytes", QpOptions.sack_bytes),
        )
        rqmsn, sizes = settings.get("rqmsn", 1), self.hardware.sizes
        self._posted = rqmsn + _RECEIVES & INDEX_MASK
        context = own_context(with_defaults(options, sizes, Fabric()), sizes) | {
            "enabled": 1,
            "send_side": 0,
            "dynamic_mpr": settings.get("dynamic_mpr", 0),
            "local_qpn": connection.qp,
            "remote_qpn": settings["peer_qp"],
            "remote_mac": int.from_bytes(connection.requests[0].packet.envelope.eth_src),
            "remote_ip": int(connection.requester),
            "receive_cq": self._cq.index,
            "receive_psn": settings["psn"],
            "receive_msn": settings["msn"],
            "receive_rqmsn": rqmsn,
            "receives_posted": self._posted,
        }
        if own := TRANSPORTS[options.transport].context:
            self.hardware.stage(self.hardware.registers[own], **options.fields(own))
        self.hardware.load(Op.SET_QP, index, QP_CONTEXT, **context)

    def set(self, register: str, **fields: int) -> None:
        if self._settings.get(register) != fields:
            self._settings[register] = fields
            self.hardware.write(register, **fields)

    def offer(self, key: int, region: Region) -> None:
        """Another NIC's keys may share a row of our table, so each is loaded when it is wanted."""
        row = key % self.hardware.sizes["regions"]
        if self._keys.get(row) != key:
            self._keys[row] = key
            place = {"start": region.address, "size": region.bytes, "bus_address": self._host.memory.stop}
            self.hardware.load(Op.SET_REGION, row, REGION, enabled=1, remote_write=1, key=key, **place)

    def feed(self, request: Any, frame: bytes, count_delivered: Callable[[], int]) -> Outcome:
        self._settle()
        began_ns, self._placed_bytes = self._simulation.now_ns, 0
        self._plug.send(frame)
        self._settle()
        replies = [Captured(request.time_ns + round(ns - began_ns), sent) for ns, sent in self._plug.take()]
        delivered, verdict = count_delivered(), None
        if not self._placed_bytes:
            before, self._counts = self._counts, {name: self.hardware.counter(name) for name in self._counts}
            verdict = next((name for name in before if self._counts[name] != before[name]), None)
        return Outcome(request, verdict, self._placed_bytes, delivered, replies)

    def _delivered(self, index: int) -> int:
        if delivered := sum(entry["status"] == Status.OK for entry in self._cq.drain()):
            self._posted = self._posted + delivered & INDEX_MASK
            self.hardware.write("receive_doorbell", queue=index, index=self._posted)
        return delivered

    def _settle(self) -> None:
        if not self._simulation.settle(_PATIENCE_NS):
            raise DesignError("the responder did not come to rest")
