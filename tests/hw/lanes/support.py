"""What the tests of both lanes share: their sizes, the NIC's registers and a memory with latency."""

from collections import Counter, deque
from dataclasses import replace

from mrcnic_hw.abi.config import PROFILES
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.lib.axi import RESPONSE_OKAY, RESPONSE_SLAVE_ERROR
from mrcnic_hw.protocol import Operation
from mrcnic_hw.transports.mrc.headers import MrcFormat
from mrcnic_model.wire import Opcode

MRC = (MrcFormat(),)
OPERATIONS = {opcode: Operation[opcode.name.replace("_IMM", "_IMMEDIATE")] for opcode in Opcode}
"""By the model's opcodes, so that the RTL's are checked against them."""
OPCODES = {operation: opcode for opcode, operation in OPERATIONS.items()}
NARROW = replace(PROFILES["ecp5"], lane_ports=1)
WIDE = PROFILES["100g"]
TIGHT = replace(NARROW, data_bits=128, lane_packets=8, lane_bytes=2048)
"""A width in between, with the smallest buffers allowed."""

MICROSECOND_CYCLES = 250
LINE_BYTES_PER_CYCLE = 50
"""100 Gb/s at 250 MHz."""
WIRE_OVERHEAD_BYTES = 24

MAC = bytes.fromhex("02a1b2c3d4e5")
ADDRESSES = {4: bytes([203, 0, 113, 250]), 6: bytes.fromhex("20010db8112233445566778899aabbcc")}
DSCP = {name: field.reset for name, field in NIC_REGISTERS["dscp"].fields.items()}
CONTROL = {"enabled": 1, "hop_limit": 61, "udp_port": 4971}


def set_registers(bench):
    bench.set("control", CONTROL)
    bench.set("dscp", DSCP)
    addresses = {"mac": MAC, "ipv4": ADDRESSES[4], "ipv6": ADDRESSES[6]}
    bench.set("address", {name: int.from_bytes(value) for name, value in addresses.items()})


def random_fields(rng, **widths):
    return {name: rng.getrandbits(width) for name, width in widths.items()}


def awkward_extents(config):
    """Addresses and lengths: every byte offset, and ends before, on and after a 4 KiB boundary."""
    size = config.data_bytes
    lengths = [1, 2, 3, 4, 5, size - 1, size, size + 1, 2 * size + 2]
    extents = [
        (offset, lengths[(offset + turn * 2) % len(lengths)])
        for offset in range(size)
        for turn in range(max(3, 64 // size))
    ]
    for length in (2, size + 3, config.pmtu):
        extents += [(4096 - length + beyond, length) for beyond in (-1, 0, 1, length - 1, length)]
    return [(0x3000 * index + offset, length) for index, (offset, length) in enumerate(extents)]


class Counters(Counter):
    """Counts the cycles in which each `count_` pin is high."""

    def __init__(self, bench):
        super().__init__()
        self._pins = {name[6:]: bench.dut[name] for name in bench.pinout.pins if name.startswith("count_")}
        bench.add(self)

    def tick(self, cycle):
        for name, pin in self._pins.items():
            if int(pin.value):
                self[name] += 1


class KnownOutputs:
    """No pin that leaves the NIC is ever unknown, whether it is valid or not."""

    def __init__(self, bench):
        pins = bench.pinout.pins
        outside = [name for name in pins if name.startswith(("memory", "frames", "busy", "room"))]
        self._pins = {name: bench.dut[name] for name in outside if not pins[name].is_input}
        bench.add(self)

    def tick(self, cycle):
        unknown = [name for name, pin in self._pins.items() if not str(pin.value).isdigit()]
        assert not unknown, f"{unknown} in cycle {cycle}"


class _Memory:
    def __init__(self, bench, size, latency):
        self.refused = set()
        """The beats that hold any of these addresses are answered with an error."""
        self.latency = latency
        self._bench, self._size = bench, size
        self._due = deque()
        bench.add(self)

    def _response(self, start, end):
        return RESPONSE_SLAVE_ERROR if any(start <= at < end for at in self.refused) else RESPONSE_OKAY

    def _answer(self, source, cycle):
        while self._due and self._due[0][0] <= cycle:
            source.send(*self._due.popleft()[1])


class ReadMemory(_Memory):
    """Random bytes."""

    def __init__(self, bench, size, *, latency, stall):
        self.ar, self.r = bench.sink("memory_ar", stall), bench.source("memory_r", stall)
        self._beats, self._served = {}, 0
        super().__init__(bench, size, latency)

    def read(self, address, length):
        skip = address % self._size
        return b"".join(map(self._beat, range(address - skip, address + length, self._size)))[
            skip : skip + length
        ]

    def write(self, address, octets):
        for at, octet in enumerate(octets, address):
            beat = bytearray(self._beat(at - at % self._size))
            beat[at % self._size] = octet
            self._beats[at - at % self._size] = bytes(beat)

    def _beat(self, address):
        if address not in self._beats:
            self._beats[address] = self._bench.random.randbytes(self._size)
        return self._beats[address]

    def tick(self, cycle):
        for burst in self.ar.items[self._served :]:
            addresses = [burst["addr"] + index * self._size for index in range(burst["len"] + 1)]
            beats = [
                {
                    "data": int.from_bytes(self._beat(address), "little"),
                    "resp": self._response(address, address + self._size),
                    "last": address == addresses[-1],
                }
                for address in addresses
            ]
            self._due.append((cycle + self.latency, beats))
        self._served = len(self.ar.items)
        self._answer(self.r, cycle)


class WriteMemory(_Memory):
    """`contents` has the bytes that were strobed and no others, so every other byte is a guard."""

    def __init__(self, bench, size, *, latency, stall):
        self.aw, self.w = bench.sink("memory_aw", stall), bench.sink("memory_w", stall)
        self.b = bench.source("memory_b", stall)
        self.contents = {}
        self._bursts = self._beats = 0
        super().__init__(bench, size, latency)

    def tick(self, cycle):
        self._answer(self.b, cycle)
        if self._bursts == len(self.aw.items):
            return
        start, count = self.aw.items[self._bursts]["addr"], self.aw.items[self._bursts]["len"] + 1
        if len(self.w.items) < self._beats + count:
            return
        for index, beat in enumerate(self.w.items[self._beats : self._beats + count]):
            assert beat["strb"], "a beat writes nothing"
            for lane, byte in enumerate(beat["data"].to_bytes(self._size, "little")):
                if beat["strb"] >> lane & 1:
                    self.contents[start + index * self._size + lane] = byte
        self._bursts, self._beats = self._bursts + 1, self._beats + count
        self._due.append(
            (cycle + self.latency, [{"resp": self._response(start, start + count * self._size)}])
        )
