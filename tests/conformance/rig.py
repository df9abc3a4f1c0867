"""One NIC behind its driver, whose two ports face the test."""

from pathlib import Path
from random import Random

from mrcnic.backends.base import OpenPort, Setup
from mrcnic.network import Network
from mrcnic.run.backend import start_backend
from mrcnic_firmware import Nic
from mrcnic_hw.abi.config import PROFILES
from mrcnic_model import wire

from .frames import Frame, Frames
from .peer import Connection, Peer

CLOCK_MHZ = 100
QUIET_US = 4
"""Longer than the NIC takes to answer, or to start on posted work."""
REGION_BYTES = 1 << 16
SOURCE = Random(1).randbytes(REGION_BYTES)


class Rig:
    """`source` holds `SOURCE`, and a peer may write to `target`, which starts as zeros."""

    def __init__(self, backend, *, config=PROFILES["ecp5"], memory_ns=200, gbps=2.5, **settings):
        self.config = config
        self.on_rtl = backend == "rtl"
        self.byte_ns = 8 / gbps
        setup = Setup(
            network=Network(hosts=1, planes=config.ports, switches=(), links=()),
            nic=config,
            switches=(),
            clock_mhz=CLOCK_MHZ,
            memory_latency_ns=memory_ns,
            seed=1,
            out_dir=Path(),
            check=self.on_rtl,
            open_ports=tuple(OpenPort(0, port, gbps) for port in range(config.ports)),
        )
        self.simulation = start_backend(backend, setup)
        self.host, self.plugs = self.simulation.hosts[0], self.simulation.plugs
        self.udp_port = settings.get("udp_port", 4971)
        self.nic = Nic(self.host, mac=0x02_00_00_00_00_01, ipv4="10.0.0.1", ipv6="fd00::1", **settings)
        self.cq = self.nic.create_cq(1024)
        self.source = self.nic.allocate(REGION_BYTES)
        self.source.write(SOURCE)
        self.target = self.nic.allocate(REGION_BYTES, remote_write=True)
        self.peer = Peer(self, 2)
        self.simulation.start()

    @property
    def now_ns(self):
        return self.simulation.now_ns

    def connect(self, **options):
        """A QP in RTS. See `Connection` for the options."""
        link = Connection(self, **options)
        link.qp.connect(link.attributes)
        self.sync()
        return link

    def sync(self):
        """Wait until the driver's register writes have taken effect."""
        self.nic.ports_up()

    def unbacked_region(self, **options):
        """A region at which the memory refuses every access."""
        return self.nic.register(self.host.memory.stop, REGION_BYTES, **options)

    def counter(self, name):
        return self.nic.counters()[name]

    def put(self, packet, port=0):
        """Start a packet, or a raw frame, and let no time pass. Returns how many us it takes to arrive."""
        frame = wire.encode(packet) if isinstance(packet, wire.Packet) else packet
        self.plugs[port].send(frame)
        return len(frame) * self.byte_ns / 1000

    def send(self, *packets, port=0):
        """Send each once the NIC has fallen silent. Returns all that it sent meanwhile."""
        frames = Frames()
        for packet in packets:
            frames += self.run(self.put(packet, port))
            frames += self.listen()
        return frames

    def set_carrier(self, port, up):
        self.plugs[port].set_carrier(up)
        return self.listen()

    def run(self, us):
        """Let that time pass. Returns the frames that have ended since the last call."""
        until_ns = self.now_ns + 1000 * us
        while self.now_ns < until_ns:
            self.simulation.advance(until_ns)
        sent = [(time_ns, port, raw) for port, plug in enumerate(self.plugs) for time_ns, raw in plug.take()]
        return Frames(Frame.checked(*frame, self.udp_port) for frame in sorted(sent))

    def listen(self):
        """Run until the NIC falls silent."""
        frames = Frames()
        while more := self.run(QUIET_US):
            frames += more
            assert len(frames) < 2000, "the NIC never falls silent"
        return frames

    def completions(self):
        return [(completion.wr_id, completion.status) for completion in self.cq.poll()]

    def close(self):
        """On the RTL, if the NIC has come to rest, the model must have too."""
        try:
            self.simulation.settle(1000 * QUIET_US)
            assert self.simulation.statistics().checked_events or not self.on_rtl
        finally:
            self.simulation.close()
