"""The register file and the writer of CQEs obey AXI."""

import pytest
from amaranth.hdl import Cat

from mrcnic_hw.abi.nic import nic_registers
from mrcnic_hw.abi.records import Access
from mrcnic_hw.host.writer import CqeWriter
from mrcnic_hw.lib.axi import BURST_BOUNDARY_BYTES
from mrcnic_hw.lib.registers import RegisterFile
from mrcnic_hw.lib.serial import distance
from tests.formal.harness import SMALLEST, Harness, fires, mutated
from tests.formal.solver import prove, reach, refute

signoff = pytest.mark.signoff


def register_file():
    registers = nic_registers(SMALLEST)
    block = RegisterFile(registers)
    h, bus = Harness(block), block.bus
    writing = h.flag(rises=fires(bus.aw), falls=fires(bus.b))
    reading = h.flag(rises=fires(bus.ar), falls=fires(bus.r))
    h.claim("address_with_data", fires(bus.aw) == fires(bus.w))
    h.claim("one_at_a_time", ~(writing & fires(bus.aw)) & ~(reading & fires(bus.ar)))
    h.claim("answers_only_requests", (writing | ~bus.b.valid) & (reading | ~bus.r.valid))
    h.cover("write_answered_late", fires(bus.b) & h.past(bus.b.valid))
    h.cover("read_answered_late", fires(bus.r) & h.past(bus.r.valid) & (bus.r.p.data != 0))

    writer_in, reader_in = h.machine(block, "write"), h.machine(block, "read")
    h.lemma("in_step", ((writing | bus.aw.ready) != writer_in("IDLE")) & (reading != reader_in("IDLE")))
    taking = writer_in("STORE") & bus.aw.valid & bus.w.valid & ~writing
    h.lemma("ready_follows_valid", (bus.aw.ready == bus.w.ready) & (taking | ~bus.aw.ready))
    actions = [getattr(block.fields, each.name) for each in registers if each.access is Access.ACTION]
    h.lemma("action_holds_the_write", writer_in("STORE"), when=Cat(each.valid for each in actions).any())
    h.cover("action_refused", Cat(each.valid & ~each.ready for each in actions).any())
    return h


def cqe_writer():
    block = CqeWriter(SMALLEST)
    h, aw, w = Harness(block), block.memory.aw, block.memory.w
    inner, size = h.inside(block), SMALLEST.data_bytes
    aligned = block.entries.p.address % (inner.beats * size) == 0
    h.assume("entry_is_aligned", aligned, when=block.entries.valid)

    addresses, bursts = h.count(2, fires(aw)), h.count(2, fires(w) & w.p.last)
    entries = h.count(2, fires(block.entries))
    h.claim("one_address_each", distance(entries, addresses) == aw.valid)
    h.claim("one_burst_each", distance(entries, bursts) == w.valid)
    beat = h.count(len(inner.beat), fires(w))
    h.claim("last_matches_len", w.p.last == (beat == aw.p.len), when=w.valid)
    end = aw.p.addr % BURST_BOUNDARY_BYTES + (aw.p.len + 1) * size
    h.claim("within_4_kib", end <= BURST_BOUNDARY_BYTES, when=aw.valid)
    h.cover("data_before_address", fires(aw) & ~w.valid)

    h.lemma("beat", (inner.beat == beat) & (w.valid | (beat == 0)))
    return h


def test_register_file(tmp_path):
    prove(register_file(), tmp_path, depth=2)


@signoff
def test_register_file_is_covered(tmp_path):
    reach(register_file(), tmp_path, depth=7)


@signoff
def test_a_response_that_does_not_wait_is_caught(tmp_path):
    with mutated(RegisterFile, "_writes", "m.If(bus.b.ready)", "m.If(1)"):
        refute(register_file(), tmp_path, "bus_b_holds", depth=7)


@signoff
def test_cqe_writer(tmp_path):
    prove(cqe_writer(), tmp_path, depth=2)
    reach(cqe_writer(), tmp_path, depth=12)
