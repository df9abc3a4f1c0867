"""Two NICs of the campaigns' UET bench, between which the test carries the frames."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import pytest

from mrcnic.backends.base import OpenPort, Setup
from mrcnic.backends.rtl import RtlSimulation
from mrcnic.network import Network
from mrcnic_firmware import Fabric, Nic, UetOptions
from mrcnic_model.wire import uet
from tests.bench.launch import require_verilator
from tests.campaign.benches import UET

from .watched import WatchedModel

STEP_NS, PMTU = 2000, 256
FABRIC = Fabric(link_gbps=10, base_rtt_ns=3 * STEP_NS, memory_latency_ns=200)


class Hosts:
    """`fate` is given each packet, and returns whether it arrives. `packets` has them all."""

    def __init__(self, simulation, **options):
        self.simulation, self.packets, self.fate = simulation, [], lambda packet: True
        own = {"fabric": FABRIC, "uet": UetOptions(pmtu=PMTU, **options)}
        self.nics = [
            Nic(device, mac=0x02_00_00_00_00_00 + n, ipv4=f"10.0.0.{n}", ipv6=f"fd00::{n}", **own)
            for n, device in enumerate(simulation.hosts, 1)
        ]
        for device in simulation.hosts:  # The driver waits for a close by reading registers.
            device.read_register = lambda at, read=device.read_register: (self._carry(), read(at))[1]
        simulation.start()

    def _carry(self):
        for origin, plug in enumerate(self.simulation.plugs):
            for _, frame in plug.take():
                self.packets.append(packet := uet.decode(frame))
                if self.fate(packet):
                    self.simulation.plugs[origin ^ 1].send(frame)

    def put(self, frame, host=1):
        self.simulation.plugs[host].send(uet.encode(frame) if isinstance(frame, uet.UetPacket) else frame)

    def run(self, us):
        for _ in range(round(1000 * us / STEP_NS)):
            until_ns = self.simulation.now_ns + STEP_NS
            while self.simulation.now_ns < until_ns:
                self.simulation.advance(until_ns)
            self._carry()

    def poll(self, endpoint, count, limit_us=3000):
        done, limit_ns = [], self.simulation.now_ns + 1000 * limit_us
        while len(done := done + endpoint.poll()) < count:
            assert self.simulation.now_ns < limit_ns, f"only {done} in {limit_us} us"
            self.run(STEP_NS / 1000)
        return done

    def counter(self, host, name):
        return self.nics[host]._hardware.counter(name)


@pytest.fixture(params=["model", pytest.param("rtl", marks=pytest.mark.signoff)])
def make_hosts(request):
    if on_rtl := request.param == "rtl":
        require_verilator()
    setup = Setup(
        network=Network(hosts=2, planes=UET.nic.ports, switches=(), links=()),
        nic=UET.nic,
        switches=(),
        clock_mhz=100,
        memory_latency_ns=200,
        seed=1,
        out_dir=Path(),
        open_ports=tuple(OpenPort(host, port, 10) for port in range(UET.nic.ports) for host in (0, 1)),
    )
    with ExitStack() as stack:

        def make(memory_ns=200, **options):
            own = replace(setup, memory_latency_ns=memory_ns, check=on_rtl)
            simulation = RtlSimulation(own) if on_rtl else WatchedModel(own)
            return Hosts(stack.enter_context(closing(simulation)), **options)

        yield make


@pytest.fixture
def hosts(make_hosts):
    return make_hosts()
