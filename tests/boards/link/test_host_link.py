"""The driver's `Board` against the link's RTL, over the serial pins."""

import random

import cocotb
import pytest
from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect
from cocotb.clock import Clock
from cocotb.task import bridge, resume
from cocotb.triggers import ClockCycles, RisingEdge

from mrcnic_boards.link.bridge import MEMORY_ADDRESS_BITS
from mrcnic_boards.link.host_link import HostLink
from mrcnic_boards.link.registers import SWEEP_CYCLES
from mrcnic_boards.memory import Memory
from mrcnic_firmware.board import Board, checksum, pattern
from mrcnic_firmware.link import Command, Link, LinkError
from mrcnic_hw.abi.blocks import RegisterMap
from mrcnic_hw.abi.board import BoardModel, Core
from mrcnic_hw.abi.link import END, MIN_DIVISOR, RESET_BAUD, LinkOp
from mrcnic_hw.abi.records import Access, Doorbell, Field, Register
from mrcnic_hw.lib.registers import RegisterFile
from tests.bench import simulate
from tests.bench.serial import CocotbPort

CLOCK_HZ = 2_000_000
PERIOD_NS = 10**9 // CLOCK_HZ
FAST = CLOCK_HZ // MIN_DIVISOR
MEMORY_BYTES = 4096
PATIENCE_CYCLES = 1024
SCRATCH, ACTION = 0x7FC, 0x2000 + 15 * 0x4000
"""The action is the doorbell of the last of 16 queues."""


class Rig(wiring.Component):
    """The link, a memory, and a core with one register and one action."""

    rx: In(1, init=1)
    tx: Out(1)
    link_up: In(2)
    bad_fcs: In(1)
    start: In(1)
    lap: In(1)
    loopback: Out(32)
    stuck: In(1)
    acted: Out(1)
    action: Out(32)

    def elaborate(self, platform):
        m = Module()
        m.submodules.link = link = HostLink(
            model=BoardModel.VERSA,
            core=Core.NIC,
            clock_hz=CLOCK_HZ,
            ports=2,
            memory_bytes=MEMORY_BYTES,
            core_bits=18,
            patience_cycles=PATIENCE_CYCLES,
        )
        m.submodules.memory = memory = Memory(MEMORY_BYTES, masters=1, address_bits=MEMORY_ADDRESS_BITS)
        registers = [
            Register("scratch", SCRATCH, Access.READ_WRITE, "", Field("value", 32, "")),
            Doorbell("action", 0x2000, "qps", "", Field("value", 32, "")),
        ]
        m.submodules.core = core = RegisterFile(
            RegisterMap("core", registers, {"unused": ""}, queues={"qps": 16})
        )
        connect(m, link.core, core.bus)
        connect(m, link.memory, memory.masters[0])
        m.d.comb += [
            getattr(link, name).eq(getattr(self, name)) for name in ("rx", "link_up", "start", "lap")
        ]
        m.d.comb += [
            self.tx.eq(link.tx),
            self.loopback.eq(link.loopback),
            link.step[1].bad_fcs.eq(self.bad_fcs),
            core.fields.action.ready.eq(~self.stuck),
            self.acted.eq(core.fields.action.valid & ~self.stuck),
            self.action.eq(core.fields.action.payload),
        ]
        return m


def on_host(test):
    """A cocotb test that runs as a host's program does, given the pins, the port and the actions so far."""

    async def run(dut):
        for name in ("link_up", "bad_fcs", "start", "lap", "stuck"):
            dut[name].value = 0
        port, actions = CocotbPort(dut.rx, dut.tx, timeout_ns=600 * PERIOD_NS), []
        dut.rst.value = 1
        Clock(dut.clk, PERIOD_NS, "ns", impl="gpi").start(start_high=False)
        await ClockCycles(dut.clk, 2)
        dut.rst.value = 0

        async def watch():
            while True:
                await RisingEdge(dut.acted)
                await RisingEdge(dut.clk)
                actions.append(int(dut.action.value))

        cocotb.start_soon(watch())
        await bridge(test)(dut, port, actions)

    return cocotb.test(name=test.__name__, timeout_time=1, timeout_unit="sec")(run)


@resume
async def hold(dut, name, value, cycles=1):
    await RisingEdge(dut.clk)
    dut[name].value = value
    await ClockCycles(dut.clk, cycles)


def fast(port):
    return Board(port, baud=FAST, clock_hz=CLOCK_HZ)


@on_host
def the_board_describes_itself(dut, port, actions):
    board = Board(port, baud=FAST)
    assert (board.model, board.core, board.ports) == (BoardModel.VERSA, Core.NIC, 2)
    assert (board.clock_hz, board.memory) == (CLOCK_HZ, range(MEMORY_BYTES))
    assert board.links_up() == []
    hold(dut, "link_up", 2)
    assert board.links_up() == [1]
    for gap in range(6):
        hold(dut, "bad_fcs", 1, 0)
        hold(dut, "bad_fcs", 0, SWEEP_CYCLES - 2 + gap)
    assert {name: count for name, count in board.counters().items() if count} == {"port1_bad_fcs": 6}
    board.set_loopback(True, loss=0.25)
    board.flush()
    assert dut.loopback.value == 0x1_4000
    assert board.retries == 0


@on_host
def the_stopwatch_runs_from_the_first_start_to_the_last_lap(dut, port, actions):
    board = fast(port)
    board.arm_stopwatch()
    board.flush()
    for name in ("start", "lap", "start", "lap"):
        hold(dut, name, 1, 0)
        hold(dut, name, 0, 98)
    assert board.stopwatch_cycles() == 299
    assert 1000 < board.cycles() < 2000


@on_host
def posted_writes_share_a_round_trip(dut, port, actions):
    board = fast(port)
    before = port.turnarounds
    for value in range(20):
        board.write_register(ACTION, value)
    board.write_register(SCRATCH, 0xFEDC_BA98)
    assert board.read_register(SCRATCH) == 0xFEDC_BA98
    assert (actions, port.turnarounds - before) == (list(range(20)), 1)


@on_host
def memory_is_written_filled_and_summed(dut, port, actions):
    board = fast(port)
    board.fill(0, 1024, seed=7)
    image = bytearray(pattern(1024, 7))
    board.fill(128, 64, seed=0xFFFF_FFFF)
    image[128:192] = pattern(64, 0xFFFF_FFFF)
    for address, data in ((3, b"unaligned!"), (17, b"x"), (250, bytes(140)), (20, b"")):
        board.write_memory(address, data)
        image[address : address + len(data)] = data
    assert board.checksum(0, 1024) == checksum(image)
    assert board.checksum(192, 128) == checksum(image[192:320])
    assert board.read_memory(1, 22) == image[1:23]
    assert board.read_memory(120, 140) == image[120:260]
    assert board.retries == 0


@on_host
def each_write_happens_once_over_a_bad_line(dut, port, actions):
    board, chance = fast(port), random.Random(cocotb.RANDOM_SEED)

    def damage(byte):
        if chance.random() > 0.012:
            return [byte]
        return chance.choice([[], [byte ^ 1 << chance.randrange(8)], [byte, *chance.randbytes(3)]])

    board.fill(0, 128, seed=5)
    port.damage_sent = port.damage_received = damage
    for value in range(40):
        board.write_register(ACTION, value)
    assert board.read_memory(0, 128) == pattern(128, 5)
    assert actions == list(range(40))
    counters = board.counters()
    assert board.retries and counters["link_damaged"] and counters["link_skipped"]


@on_host
def a_damaged_command_does_nothing(dut, port, actions):
    board = fast(port)
    # Three reads of the identity have gone before.
    frame = Command(LinkOp.WRITE_CORE, ACTION, 99).frame(3)
    flipped_bits = [bytes(b ^ (at == n) << n % 8 for at, b in enumerate(frame)) for n in range(len(frame))]
    for damaged in (*flipped_bits, frame[1:], b"\0" + frame, bytes(16) + frame):
        port.write(damaged + bytes([END]))
    port.flush()
    assert actions == []
    port.write(frame + frame + bytes(2))
    port.flush()
    assert actions == [99]
    port.write(bytes([END]) + Command(LinkOp.WRITE_CORE, SCRATCH).frame(4))
    with pytest.raises(LinkError, match="lost count"):
        board.read_register(SCRATCH)


@on_host
def an_access_without_an_answer_fails_and_hangs_nothing(dut, port, actions):
    board = fast(port)
    board.write_register(SCRATCH, 1)
    hold(dut, "stuck", 1)
    for address, value in ((ACTION, 2), *[(SCRATCH, 3)] * 4):
        board.write_register(address, value)
    with pytest.raises(LinkError, match="write core at 0x3e000 got no answer"):
        board.flush()
    assert board.read_register(SCRATCH) == 1
    board.write_register(SCRATCH, 4)
    with pytest.raises(LinkError, match="write core at 0x7fc got no answer"):
        board.flush()
    hold(dut, "stuck", 0)
    assert board.read_register(SCRATCH) == 1
    board.write_register(SCRATCH, 5)
    assert (board.read_register(SCRATCH), actions) == (5, [2])
    assert board.counters()["link_skipped"]


@on_host
def a_refused_access_stops_those_behind_it(dut, port, actions):
    link = Link(port)
    link.set_rate(FAST, MIN_DIVISOR)
    beyond = {
        LinkOp.WRITE_MEMORY: MEMORY_BYTES,
        LinkOp.WRITE_CORE: 0x40000 + ACTION,
        LinkOp.WRITE_BOARD: 0x1000,
    }
    for bad in map(Command, beyond, beyond.values()):
        link.post(bad)
        link.post(Command(LinkOp.WRITE_CORE, ACTION))
        with pytest.raises(LinkError, match=f"at {bad.address:#x} was refused"):
            link.flush()
    for op in (LinkOp.READ_MEMORY, LinkOp.FILL, LinkOp.CHECKSUM):
        with pytest.raises(LinkError, match="was refused"):
            link.ask([Command(op, MEMORY_BYTES)])
    assert (link.ask([Command(LinkOp.READ_CORE, SCRATCH)]), actions) == ([0], [])


@on_host
def a_break_brings_the_first_rate_back(dut, port, actions):
    fast(port).write_register(SCRATCH, 6)
    port.flush()
    assert Board(port).read_register(SCRATCH) == 6
    assert port.baudrate == RESET_BAUD


@on_host
def a_lost_change_of_rate_is_repeated_and_a_cut_line_reported(dut, port, actions):
    sent = iter(range(1 << 20))
    port.damage_sent = lambda byte: [] if next(sent) == 5 else [byte]
    board = fast(port)
    assert board.retries == 1
    port.damage_received = lambda byte: []
    with pytest.raises(LinkError, match=f"does not answer at {FAST} baud"):
        board.read_register(SCRATCH)


def test_a_nic_whose_doorbells_the_link_cannot_reach_is_refused():
    with pytest.raises(ValueError, match="doorbells of 256 queues"):
        HostLink(model=BoardModel.VERSA, core=Core.NIC, clock_hz=CLOCK_HZ, ports=2, core_bits=23)


def test_the_driver_reaches_everything_over_the_pins():
    simulate(Rig(), __name__)
