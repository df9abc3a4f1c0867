"""One end of `mrcnic live`: a QP, which writes a file to its peer, takes one from it, or both."""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from math import inf

from mrcnic.backends.base import Simulation
from mrcnic.errors import InputError
from mrcnic.frontends.live.card import Card, read_card
from mrcnic.frontends.live.interface import Interface
from mrcnic.frontends.live.port import LivePort
from mrcnic.frontends.live.request import MAX_BYTES, Request, has_contents
from mrcnic_firmware import (
    Completion,
    Congestion,
    Fabric,
    Nic,
    QpFailed,
    QpOptions,
    State,
    Status,
    UetOptions,
    Write,
)
from mrcnic_hw.abi.config import MAX_PMTU
from mrcnic_hw.abi.transports import TRANSPORTS
from mrcnic_model.wire import Syndrome

TIMEOUT_EXPONENT = 10
"""About 1 ms: far more than the NIC can spend on the frames of one window."""
WINDOW_BYTES = 32768
_TIMEOUT_NS = 1024 << TIMEOUT_EXPONENT
_RETRY_EXPONENTIAL = 3
_COMMON_HEADER_BYTES = 68
"""IPv6, UDP, the BTH, an immediate and the iCRC."""
_WRITES_IN_FLIGHT = 2
_REFUSALS = {
    Syndrome.INVALID_REQUEST: "as an invalid request",
    Syndrome.REMOTE_ACCESS: "for its key or address",
    Syndrome.REMOTE_OPERATION: "as one that could not be carried out",
}


def header_bytes(transport: str) -> int:
    return _COMMON_HEADER_BYTES + sum(TRANSPORTS[transport].header_bytes)


class _Buffers:
    """An `OutsideMemory`: the source and then the sink, which grows to the last byte written."""

    def __init__(self, start: int, source: bytes) -> None:
        self.source_start, self.sink_start = start, start + MAX_BYTES
        self.source, self.sink = source, bytearray()

    def read(self, address: int, length: int) -> tuple[bytes, int]:
        offset = address - self.source_start
        return self.source[offset : offset + length].ljust(length, b"\0"), length

    def write(self, address: int, data: bytes) -> int:
        offset = address - self.sink_start
        self.sink += bytes(max(offset - len(self.sink), 0))
        self.sink[offset : offset + len(data)] = data
        return len(data)


class End:
    region_address = 0x10000

    def __init__(self, request: Request, simulation: Simulation, interface: Interface) -> None:
        self._request, host, address = request, simulation.hosts[0], request.ip
        self.buffers = _Buffers(host.memory.stop, request.source)
        host.attach(self.buffers)
        addresses = {"ipv4": "0.0.0.0", "ipv6": "::", f"ipv{address.version}": str(address)}
        pmtu = min(1 << (interface.mtu - header_bytes(request.transport)).bit_length() - 1, MAX_PMTU)
        self.nic = nic = Nic(
            host,
            mac=request.own_mac,
            ipv4=addresses["ipv4"],
            ipv6=addresses["ipv6"],
            udp_port=request.udp_port,
            fabric=Fabric(base_rtt_ns=_TIMEOUT_NS / 4),
            uet=self._uet_options(pmtu),
        )
        self._traits = TRANSPORTS[request.transport]
        self._has_window = self._traits.enforces == "window"
        # A round trip says nothing here about congestion, so the window is fixed and the rate has no limit.
        options = QpOptions(
            transport=request.transport,
            ip=address.version,
            pmtu=pmtu,
            timeout=TIMEOUT_EXPONENT,
            retry_exponential=_RETRY_EXPONENTIAL,
            balancer="single",
            congestion=Congestion(max_cwnd_bytes=WINDOW_BYTES) if self._has_window else None,
            dcqcn=False,
        )
        self._cq = nic.create_cq()
        self._qp = nic.create_qp(self._cq, options)
        self.card = Card(self._qp.attributes)
        if request.receive:
            sink = nic.register(
                self.buffers.sink_start, request.region_bytes, address=self.region_address, remote_write=True
            )
            self.card = Card(self._qp.attributes, sink.address, sink.key, sink.size)
        simulation.start()
        ns_per_s = _TIMEOUT_NS / request.timeout_s
        self.port = LivePort(simulation, interface, request.own_mac.to_bytes(6), address.packed, ns_per_s)
        self.sending, self.receiving = bool(request.send), bool(request.receive)
        self.problem: str | None = None
        self._writes: Iterator[Write] = iter(())
        self._in_flight, self._receive_at = 0, inf

    @property
    def is_done(self) -> bool:
        """A receiver's last ACK may be lost, and the peer must then find somebody here.

        One that sprays sends a probe well within its timeout. Any other waits for all of it, or longer.
        """
        request = self._request
        linger_s = request.timeout_s * (1 if self._traits.sprays else 3)
        lingers = request.receive and time.monotonic() - self.port.heard_at < linger_s
        return bool(self.problem) or not (self.sending or self.receiving or lingers)

    def _uet_options(self, pmtu: int) -> UetOptions | None:
        return None

    def _join(self, peer: Card) -> None:
        self._qp.connect(peer.attributes)
        self._receive_at = time.monotonic() + self._request.late_s

    def _connect(self, peer: Card) -> None:
        request, length = self._request, len(self.buffers.source)
        if (peer.attributes.mac, peer.attributes.ip) == (request.own_mac, request.ip):
            raise InputError(f"{request.peer}: it has this end's own addresses; give the peer's card")
        if self.sending and length > peer.region_bytes:
            raise InputError(
                f"{request.send} has {length:,} bytes, and the region in {request.peer} only "
                f"{peer.region_bytes:,}; have the peer offer more"
            )
        try:
            self._join(peer)
        except ValueError as error:
            raise InputError(f"{request.peer}: {error}") from None
        if self.sending:
            self._writes = self._cut_file(peer)
            self._post(_WRITES_IN_FLIGHT)

    def _cut_file(self, peer: Card) -> Iterator[Write]:
        """A transport with no window is held to one by the size of its writes."""
        length = len(self.buffers.source)
        source = self.nic.register(self.buffers.source_start, length)
        step = MAX_BYTES if self._has_window else WINDOW_BYTES // _WRITES_IN_FLIGHT
        for offset in range(0, max(length, 1), step):
            yield Write(
                length=min(step, length - offset),
                local_address=source.address + offset,
                local_key=source.key,
                remote_address=peer.region_address + offset,
                remote_key=peer.region_key,
                immediate=length if offset + step >= length and self._qp.immediate_room else None,
            )

    def _post(self, count: int) -> None:
        writes = list(islice(self._writes, count))
        self._qp.post(*writes)
        self._in_flight += len(writes)
        self.sending = bool(self._in_flight)
        self.port.wake()

    def step(self, say: Callable[[str], None]) -> None:
        self.port.listen()
        # A peer writes its card before its first frame, so in this order no frame finds the QP unready.
        if connecting := not self._qp.peer and has_contents(self._request.peer):
            self._connect(read_card(self._request.peer, self._request.transport))
        if receives_due := time.monotonic() >= self._receive_at:
            self._receive_at = inf
            self._qp.post_receives(*range(self._qp.receive_room))
        if connecting or receives_due:
            self._qp.query()  # The NIC has taken them once this returns.
            self.port.wake()
        if connecting:
            say("Connected.")
        self.port.run()
        completions = self._cq.poll()
        for done in completions:
            if done.status is Status.OK and done.receive:
                self.receiving = False
            elif done.status is Status.OK:
                self._in_flight -= 1
                self._post(1)
        if self._qp.state is State.ERROR or any(done.status is not Status.OK for done in completions):
            self.problem = self._why_failed(completions)

    def _why_failed(self, completions: list[Completion]) -> str:
        """A failure's completions and its event come in any order, and its NAK must still leave."""
        self.port.wake()
        self.port.run()
        for done in completions + self._cq.poll():
            if not done.receive and done.status not in (Status.OK, Status.FLUSHED):
                return f"the write ended with {done.status.name.lower()}"
        for event in self.nic.poll_events():
            if isinstance(event, QpFailed) and event.syndrome in _REFUSALS:
                return f"the peer's write was refused {_REFUSALS[Syndrome(event.syndrome)]}"
        return "the QP has failed; `mrcnic replay` of a capture says why"
