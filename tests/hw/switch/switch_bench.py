"""A switch, or one port looped back on itself, held against the model in every cycle."""

from collections import deque

import cocotb
from cocotb.triggers import FallingEdge

from mrcnic.checks.lockstep.switch import SwitchChecker
from mrcnic_firmware.switch import SwitchDriver
from mrcnic_hw.abi.switch import (
    IDENTITY,
    ROUTE,
    SHARED_REGISTERS,
    SWITCH_COUNTERS,
    port_register,
    switch_registers,
)
from tests.bench import Bench, parameters
from tests.bench.streams import beat_bytes


class Cable:
    """Both directions of one port. `received` lists whole frames, and `starts` their first cycles."""

    def __init__(self, bench, suffix):
        self.source, self.sink = bench.source(f"s_axis{suffix}"), bench.sink(f"m_axis{suffix}")
        self.received, self.starts = [], []
        self._input = bench.port(f"s_axis{suffix}")
        self._beat_bytes = parameters().data_bytes
        self._unsent, self._beats_left = deque(), 0
        self._partial, self._beats_seen = b"", 0

    def send(self, *frames):
        for frame in frames:
            self._unsent.append(frame)
            self.source.send_frame(frame)

    def frame_begun(self):
        if not self._input.is_valid():
            return None
        assert self._input.is_ready()
        begun = None
        if not self._beats_left:
            begun = self._unsent.popleft()
            self._beats_left = -(-len(begun) // self._beat_bytes)
        self._beats_left -= 1
        return begun

    def frame_ended(self, cycle):
        if self._beats_seen == len(self.sink.items):
            return None
        self._beats_seen += 1
        if not self._partial:
            self.starts.append(cycle)
        self._partial += beat_bytes(self.sink.items[-1], self._beat_bytes)
        if not self.sink.items[-1]["last"]:
            return None
        self.received.append(self._partial)
        self._partial = b""
        return self.received[-1]


class Rig:
    """What both benches share. Set things through `driver`, and then await `configured`."""

    @classmethod
    async def start(cls, dut, max_cycles=20_000):
        return cls(await Bench.start(dut, max_cycles=max_cycles))

    def __init__(self, bench, suffixes):
        self.bench, self.config = bench, parameters()
        self.driver = SwitchDriver(self, self.config)
        self.cables = {port: Cable(bench, suffix) for port, suffix in suffixes.items()}
        layouts = {name: {"ports": (0, self.config.ports, False)} for name in bench.pinout.taps}
        layouts["registers"] = {"address": (0, 12, False), "data": (12, 32, False)}
        self.checker = SwitchChecker("switch", self.config, layouts)
        self._taps = {name: bench.tap_port(name) for name in bench.pinout.taps}
        bench.add(self)

    def read_register(self, address):
        """The driver's check of the version, which cannot wait for the bench."""
        return dict(IDENTITY.writes())[address]

    def set_port(self, port, **settings):
        limits = {name: getattr(self.config, name) for name in ("queue_bytes", "control_queue_bytes")}
        self.driver.set_port(port, **limits | settings)

    def tick(self, cycle):
        if self.bench.get("idle"):
            self.checker.finish()
        for port, cable in self.cables.items():
            if frame := cable.frame_begun():
                self.checker.frame_in(cycle, port, frame)
            if frame := cable.frame_ended(cycle):
                self.checker.frame_out(cycle, port, frame)
        for name, tap in self._taps.items():
            if tap.is_valid():
                self.checker.tap(cycle, name, self._record(tap))

    async def sent(self):
        await self.bench.until(lambda: all(cable.source.idle for cable in self.cables.values()))

    async def drained(self):
        await self.sent()
        await self.bench.cycles(1)
        await self.bench.until(lambda: self.bench.get("idle"))

    async def counters(self):
        """Once everything has left. They must be the model's, and add up."""
        await self.drained()
        counters = await self._read_counters()
        assert counters == dict(self.checker.model.counters)
        dropped = sum(count for name, count in counters.items() if name.startswith("dropped"))
        consumed = counters.get("pause_frames_in", 0)
        assert counters["frames_in"] == counters["forwarded"] + counters["trimmed"] + dropped + consumed
        sent = counters["frames_out"] + counters.get("pause_frames_out", 0)
        assert sent == sum(len(cable.received) for cable in self.cables.values())
        return counters


class SwitchRig(Rig):
    def __init__(self, bench):
        super().__init__(bench, {port: port for port in range(parameters().ports)})
        self._aw, self._w, self._ar = (bench.source(f"s_axil_{name}") for name in ("aw", "w", "ar"))
        self._b, self._r = bench.sink("s_axil_b"), bench.sink("s_axil_r")
        self._writes = 0

    def route_hosts_to_their_own_ports(self):
        self.driver.set_routes([range(port, port + 1) for port in self.cables])

    def write_register(self, address, value):
        self._aw.send({"addr": address})
        self._w.send({"data": value, "strb": 0xF})
        self._writes += 1

    async def configured(self):
        await self.bench.until(lambda: len(self._b.items) == self._writes)

    async def _read_counters(self):
        registers = switch_registers(self.config)
        self._ar.send(*({"addr": registers.counter_address(name)} for name in registers.counters))
        return {name: (await self._r.recv())["data"] for name in registers.counters}

    def _record(self, tap):
        return tap.bits()


class PortRig(Rig):
    """The last port of a switch, whose other ports are silent. Route nothing to those."""

    def __init__(self, bench):
        self.number = parameters().ports - 1
        super().__init__(bench, {self.number: ""})
        self._registers = {register.name: register for register in SHARED_REGISTERS}
        self._registers["port"] = port_register(self.number)
        self._values = {name: register.pack() for name, register in self._registers.items()}
        self._routes = bench.source("settings_route")
        self._counters = dict.fromkeys(SWITCH_COUNTERS, 0)
        bench.set("number", self.number)
        cocotb.start_soon(self._loop_back(bench.dut))

    def write_register(self, address, value):
        self.checker.model.write_register(address, value)
        if address == ROUTE.offset:
            self._routes.send(value)
        for name, register in self._registers.items():
            if address in register.addresses:
                shift = 8 * (address - register.offset)
                self._values[name] = self._values[name] & ~(0xFFFF_FFFF << shift) | value << shift
                self.bench.set(f"settings_{name}", self._values[name])

    async def configured(self):
        await self._routes.drained()

    def tick(self, cycle):
        super().tick(cycle)
        for name, step in self.bench.get("steps").items():
            self._counters[name] += step

    async def _loop_back(self, dut):
        outputs = [pin for pin in self.bench.pinout.pins if pin.startswith("offer_")]
        wires = [(dut[pin], dut[pin.replace("offer", f"offers{self.number}")]) for pin in outputs]
        wires.append((dut.room, dut[f"rooms{self.number}"]))
        while True:
            await FallingEdge(dut.clk)
            for output, looped in wires:
                looped.value = output.value

    async def _read_counters(self):
        return self._counters

    def _record(self, tap):
        return 1 << self.number
