# amaranth: UnusedElaboratable=no
"""The bridge to LiteDRAM, under two masters that stall and a controller that is slow in fits."""

import logging
from collections import defaultdict, deque
from functools import partial

import cocotb
import pytest
from cocotb.triggers import RisingEdge, gather
from cocotbext.axi import AxiBus, AxiMaster

from mrcnic_boards.soc.dram_port import QUEUE_WORDS, DramPort
from tests.bench import Bench, parameters, simulate


class Controller:
    """It serves commands in order, and neither of its data channels can be made to wait."""

    def __init__(self, dut, random):
        self.dut, self.random, self.size = dut, random, parameters() // 8
        self.bytes, self.most_waiting = defaultdict(int), 0
        cocotb.start_soon(self.run())

    def read(self, address, length):
        return bytes(self.bytes[at] for at in range(address, address + length))

    async def run(self):
        dut, commands, writing, busy = self.dut, deque(), None, 0
        while True:
            await RisingEdge(dut.clk)
            if writing is not None:
                assert dut.dram_wdata_valid.value
                bits, strobes = str(dut.dram_wdata_data.value)[::-1], int(dut.dram_wdata_we.value)
                for lane in (lane for lane in range(self.size) if strobes >> lane & 1):
                    self.bytes[writing + lane] = int(bits[8 * lane :][:8][::-1], 2)
            busy = busy - 1 if busy else 150 * (self.random.random() < 0.01)
            write, address = commands.popleft() if commands and not busy else (None, 0)
            writing = address if write else None
            dut.dram_wdata_ready.value, dut.dram_rdata_valid.value = write is True, write is False
            dut.dram_rdata_data.value = int.from_bytes(self.read(address, self.size), "little")
            if dut.dram_cmd_valid.value and dut.dram_cmd_ready.value:
                commands.append((bool(dut.dram_cmd_we.value), self.size * int(dut.dram_cmd_addr.value)))
            dut.dram_cmd_ready.value = self.random.random() < 0.8
            self.most_waiting = max(self.most_waiting, len(commands))


@cocotb.test()
async def each_master_keeps_its_own_bytes(dut):
    """One area lies across a page's end. A write must be in the DRAM when it is answered."""
    bench = await Bench.start(dut)
    logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.WARNING)
    controller, size = Controller(dut, bench.random), 600

    async def work(number, base):
        master = AxiMaster(AxiBus.from_prefix(dut, f"masters{number}"), dut.clk)
        reads, writes = master.read_if, master.write_if
        for channel in (
            reads.ar_channel,
            reads.r_channel,
            writes.aw_channel,
            writes.w_channel,
            writes.b_channel,
        ):
            channel.set_pause_generator(iter(lambda: bench.random.random() < 0.5 * number, None))
        read, write, image = partial(master.read, arid=0), partial(master.write, awid=0), bytearray(size)
        for longest in 3 * (size, 20):
            first = bench.random.randrange(size - longest + 1)
            end = first + bench.random.randint(longest // 2, longest)
            image[first:end] = bench.random.randbytes(end - first)
            await write(base + first, image[first:end])
            assert controller.read(base - 16, size + 32) == bytes(16) + image + bytes(16)
            first = bench.random.randrange(16)
            assert (await read(base + first, longest - first)).data == image[first:longest]
        image[:40] = bench.random.randbytes(40)
        await gather(*(write(base + at, image[at : at + 1]) for at in range(40)))
        assert (await read(base, 40)).data == image[:40]

    await gather(work(0, 4096 - 301), work(1, (1 << 20) - size - 2))
    assert controller.most_waiting >= QUEUE_WORDS - 2, "the queues were full"


@pytest.mark.parametrize("word_bits", [128, pytest.param(64, marks=pytest.mark.signoff)])
def test_dram_port(word_bits):
    simulate(DramPort(masters=2, address_bits=20, word_bits=word_bits), __name__, parameters=word_bits)


@pytest.mark.parametrize("word_bits", [32, 72])
def test_a_word_that_it_cannot_fill_is_refused(word_bits):
    with pytest.raises(ValueError, match="a power of two above 32"):
        DramPort(masters=1, address_bits=20, word_bits=word_bits)
