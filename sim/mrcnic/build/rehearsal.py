"""A first use of a design, as its driver carries it out on the model, step by step."""

from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from mrcnic.backends.base import OpenPort, Setup
from mrcnic.backends.model import ModelSimulation
from mrcnic.network import Network
from mrcnic_firmware import Nic, QpOptions, UetAddress, UetOptions, Write
from mrcnic_firmware.switch import SwitchDriver
from mrcnic_firmware.uet_qp import UetQp
from mrcnic_hw.abi.config import MIN_PMTU, NicConfig
from mrcnic_hw.abi.rings import MIN_RING_ENTRIES
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_model.switch.model import SwitchModel
from mrcnic_model.wire.envelope import Envelope, Ip, pack_inner, pack_outer

FRAME_BYTES = 101
_HEADER_BYTES = 62
_WRITE_BYTES = 2 * MIN_PMTU + 89
_STEP_NS, _MOST_STEPS = 1000, 1000


class Step(NamedTuple):
    """A register's `where` is its address, and a frame's is its port. What is read is to be expected."""

    action: str
    where: int
    value: Any


class _Recorder:
    """A `Device`, or a switch's `RegisterBus`."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self.steps: list[Step] = []

    @property
    def memory(self) -> range:
        return self._device.memory

    def write_register(self, address: int, value: int) -> None:
        self._device.write_register(address, value)
        self.steps.append(Step("write_register", address, value))

    def read_register(self, address: int) -> int:
        self.steps.append(Step("expect_register", address, self._device.read_register(address)))
        return self.steps[-1].value

    def write_memory(self, address: int, data: bytes) -> None:
        self._device.write_memory(address, data)
        self.steps.append(Step("write_memory", address, data))

    def read_memory(self, address: int, length: int) -> bytes:
        data = self._device.read_memory(address, length)
        if any(data):  # That a ring was still empty depends on the timing.
            self.steps.append(Step("expect_memory", address, data))
        return data


def nic_steps(config: NicConfig) -> list[Step]:
    """A Write of three packets from the NIC to itself, with each port looped back."""
    simulation = _lone_nic(config)
    device = _Recorder(simulation.hosts[0])
    transport, uet = config.transports[0], UetOptions(pmtu=MIN_PMTU) if config.uet else None
    nic = Nic(
        device, mac=2 << 40 | 1, ipv4="10.0.0.1", ipv6="fd00::1", event_entries=MIN_RING_ENTRIES, uet=uet
    )
    entries: dict[str, Any] = dict.fromkeys(("send_entries", "receive_entries"), MIN_RING_ENTRIES)
    options = QpOptions(transport=transport, pmtu=MIN_PMTU, **entries)
    cq = nic.create_cq(4 * MIN_RING_ENTRIES)
    if isinstance(sender := nic.create_qp(cq, options), UetQp):
        nic.listen(job=1, receives=0)
        sender.bind(UetAddress(ip=nic.ipv6, mac=nic.mac), job=1, psn=0)
    else:
        receiver = nic.create_qp(cq, options)
        sender.connect(receiver.attributes)
        receiver.connect(sender.attributes)
    source, sink = nic.allocate(_WRITE_BYTES), nic.allocate(_WRITE_BYTES, remote_write=True)
    source.write(data := Random(1).randbytes(_WRITE_BYTES))
    local = {"local_address": source.address, "local_key": source.key}
    remote = {"remote_address": sink.address, "remote_key": sink.key}
    sender.post(Write(length=len(data), signaled=True, **local, **remote))

    for _ in range(_MOST_STEPS):
        if simulation.advance(simulation.now_ns + _STEP_NS):
            break
        for plug in simulation.plugs:
            for _, frame in plug.take():
                plug.send(frame)
    cq.poll()
    return [*device.steps, Step("expect_memory", sink.address, data)]


def _lone_nic(config: NicConfig) -> ModelSimulation:
    return ModelSimulation(
        Setup(
            network=Network(hosts=1, planes=config.ports, switches=(), links=()),
            nic=config,
            switches=(),
            clock_mhz=250,
            memory_latency_ns=0,
            seed=1,
            out_dir=Path(),
            open_ports=tuple(OpenPort(0, port, 10) for port in range(config.ports)),
        )
    )


def switch_steps(config: SwitchConfig, ports: int) -> list[Step]:
    """A frame from each of the first `ports` to the next, and from the last of them to port 0."""
    bus, random = _Recorder(SwitchModel(config)), Random(1)
    driver = SwitchDriver(bus, config)
    for port in range(ports):
        driver.set_port(port, queue_bytes=config.queue_bytes, control_queue_bytes=config.control_queue_bytes)
    for port in range(ports):
        payload, target = random.randbytes(FRAME_BYTES - _HEADER_BYTES), (port + 1) % ports
        driver.set_routes([[target]])
        envelope = Envelope(bytes(6), bytes(6), Ip((2).to_bytes(16), (1).to_bytes(16)), udp_sport=port)
        inner = pack_inner(envelope, len(payload)) + payload
        frame = pack_outer(envelope, len(inner)) + inner
        bus.steps += [Step("send_frame", port, frame), Step("expect_frame", target, frame)]
    return bus.steps
