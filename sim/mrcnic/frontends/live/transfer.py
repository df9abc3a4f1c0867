"""The course of `mrcnic live`: one QP, which writes a file to its peer, takes one from it, or both."""

import time
from collections.abc import Callable
from select import select

from mrcnic.backends.base import Simulation
from mrcnic.errors import InputError
from mrcnic.files import drafting
from mrcnic.frontends.live.card import Card, read_card
from mrcnic.frontends.live.interface import Interface, open_interface
from mrcnic.frontends.live.port import LivePort
from mrcnic.frontends.live.request import MAX_BYTES, Request, has_contents
from mrcnic.frontends.lone import lone_nic
from mrcnic.frontends.serve.server import stop_signal
from mrcnic_firmware import Congestion, Fabric, Nic, QpOptions, Status, Write
from mrcnic_hw.abi.config import MAX_PMTU, MIN_PMTU

TIMEOUT_EXPONENT = 10
"""About 1 ms: far more than the NIC can spend on the frames of one window."""
WINDOW_BYTES = 32768
_TIMEOUT_NS = 1024 << TIMEOUT_EXPONENT
_RETRY_EXPONENTIAL = 3
_HEADER_BYTES = 92
"""From the IPv6 header to the iCRC, of a WriteIMM."""
_REGION_ADDRESS = 0x10000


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


class _End:
    def __init__(self, request: Request, simulation: Simulation, interface: Interface) -> None:
        self._request, host, address = request, simulation.hosts[0], request.ip
        self.buffers = _Buffers(host.memory.stop, request.source)
        host.attach(self.buffers)
        addresses = {"ipv4": "0.0.0.0", "ipv6": "::", f"ipv{address.version}": str(address)}
        self.nic = nic = Nic(
            host,
            mac=request.own_mac,
            ipv4=addresses["ipv4"],
            ipv6=addresses["ipv6"],
            udp_port=request.udp_port,
            fabric=Fabric(base_rtt_ns=_TIMEOUT_NS / 4),
        )
        # A round trip says nothing here about congestion, so the window is fixed.
        options = QpOptions(
            ip=address.version,
            pmtu=min(1 << (interface.mtu - _HEADER_BYTES).bit_length() - 1, MAX_PMTU),
            timeout=TIMEOUT_EXPONENT,
            retry_exponential=_RETRY_EXPONENTIAL,
            balancer="single",
            congestion=Congestion(max_cwnd_bytes=WINDOW_BYTES),
        )
        self._cq = nic.create_cq()
        self._qp = nic.create_qp(self._cq, options)
        self.card = Card(self._qp.attributes)
        if request.receive:
            sink = nic.register(
                self.buffers.sink_start, request.region_bytes, address=_REGION_ADDRESS, remote_write=True
            )
            self.card = Card(self._qp.attributes, sink.address, sink.key, sink.size)
        simulation.start()
        ns_per_s = _TIMEOUT_NS / request.timeout_s
        self.port = LivePort(simulation, interface, request.own_mac.to_bytes(6), address.packed, ns_per_s)
        self.sending, self.receiving = bool(request.send), bool(request.receive)
        self.problem: str | None = None

    @property
    def is_done(self) -> bool:
        """A receiver's last ACK may be lost, and the peer's probe must then find somebody here."""
        request = self._request
        lingers = request.receive and time.monotonic() - self.port.heard_at < request.timeout_s
        return bool(self.problem) or not (self.sending or self.receiving or lingers)

    def _connect(self, peer: Card) -> None:
        request, qp, length = self._request, self._qp, len(self.buffers.source)
        if (peer.attributes.mac, peer.attributes.ip) == (request.own_mac, request.ip):
            raise InputError(f"{request.peer}: it has this end's own addresses; give the peer's card")
        if self.sending and length > peer.region_bytes:
            raise InputError(
                f"{request.send} has {length:,} bytes, and the region in {request.peer} only "
                f"{peer.region_bytes:,}; have the peer offer more"
            )
        try:
            qp.initialize()
            qp.post_receives(*range(qp.receive_room))
            qp.connect(peer.attributes)
        except ValueError as error:
            raise InputError(f"{request.peer}: {error}") from None
        if self.sending:
            source = self.nic.register(self.buffers.source_start, length)
            local = {"local_address": source.address, "local_key": source.key}
            remote = {"remote_address": peer.region_address, "remote_key": peer.region_key}
            immediate = length if qp.immediate_room else None
            qp.post(Write(length=length, immediate=immediate, signaled=True, **local, **remote))
        qp.query()  # The QP is loaded once this returns.
        self.port.wake()

    def step(self, say: Callable[[str], None]) -> None:
        self.port.listen()
        # A peer writes its card before its first frame, so in this order no frame finds the QP unready.
        if not self._qp.peer and has_contents(self._request.peer):
            self._connect(read_card(self._request.peer))
            say("Connected.")
        self.port.run()
        for done in self._cq.poll():
            if done.status is Status.OK:
                self.receiving &= not done.receive
                self.sending &= done.receive
            elif not done.receive and done.status is not Status.FLUSHED:
                self.problem = f"the write ended with {done.status.name.lower()}"
            elif not self.problem:
                self.problem = "the QP has failed; `mrcnic replay` of a capture says why"


def run_live(request: Request, say: Callable[[str], None]) -> str | None:
    """Return what went wrong with the transfer, if anything did."""
    with open_interface(request.interface) as interface:
        if interface.mtu < MIN_PMTU + _HEADER_BYTES:
            raise InputError(f"{interface.name}: raise its MTU to at least {MIN_PMTU + _HEADER_BYTES}")
        with lone_nic(request.backend, say) as simulation, stop_signal() as stop:
            end = _End(request, simulation, interface)
            end.card.write(request.card)
            try:
                say(f"{request.ip} is on {interface.name}. Waiting for the card {request.peer}.")
                while not (end.is_done or select([stop], [], [], 0)[0]):
                    end.step(say)
            finally:
                request.card.unlink(missing_ok=True)
                if request.receive and (end.buffers.sink or not end.receiving):
                    with drafting(request.receive.parent) as draft:
                        (draft / request.receive.name).write_bytes(end.buffers.sink)
            counts = ", ".join(f"{name} {count:,}" for name, count in end.nic.counters().items() if count)
    sent = 0 if end.sending else len(request.source)
    print(f"Sent {sent:,} bytes, and received {len(end.buffers.sink):,}.\nCounters: {counts or 'all 0'}")
    return end.problem or ("stopped before the write had completed" if end.sending else None)
