"""No PSN is placed twice, cack never passes a hole, and only permitted writes are placed."""

from unittest import mock

import pytest
from amaranth.hdl import Cat, Const, Fragment, Module, Mux

from mrcnic_hw.abi.commands import QpState
from mrcnic_hw.abi.config import MPR_UNIT, OWN_WORDS
from mrcnic_hw.engine.responder.findings import Findings, own_bit
from mrcnic_hw.engine.responder.tracking import WORD_LOG
from mrcnic_hw.engine.responding import VERDICT_DEPTH
from mrcnic_hw.lib.bits import count_ones
from mrcnic_hw.lib.block_map import BlockMap
from mrcnic_hw.lib.serial import between, distance
from mrcnic_hw.protocol import PSN_BITS
from mrcnic_hw.transports.mrc.responder.core import Responder
from mrcnic_hw.transports.mrc.responder.rules import MrcAdmission
from tests.formal.harness import SMALLEST, Harness, mutated
from tests.formal.maps import answers_rightly, contents, used_rightly
from tests.formal.owners import FollowedQp
from tests.formal.solver import prove, reach, refute

MPR = SMALLEST.mpr
PLACE_BITS = (MPR - 1).bit_length()
KEY_BITS = PLACE_BITS - WORD_LOG + 1
SEARCHING = ("LOOK", "KEEP", "REFILL", "FIND_IMMEDIATE", "GATHER_SACK", "RELEASE")


def without_its_map(block):
    """The map's outputs are left for the proof to drive."""

    def hollow(table, platform):
        Fragment.get(table.pool, None)
        return Module()

    with mock.patch.object(BlockMap, "elaborate", hollow):
        return Harness(block)


def follow_the_map(h, table, qp, psn):
    """In its place stands anything that keeps its contract, for the keys of one QP."""
    keys = [Cat(Const(number, KEY_BITS), qp.number) for number in range(1 << KEY_BITS)]
    ghost = contents(h, table, keys, Cat(psn[WORD_LOG:PLACE_BITS], 0, qp.number))
    ending = ghost.searching & h.free(1)
    h.m.d.sync += [ghost.searching.eq(ghost.starting | ghost.searching & ~ending), table.done.eq(ending)]
    with h.m.If(ending):
        h.m.d.sync += [table.found.eq(h.free(1)), table.value.eq(h.free(table.value.shape()))]
    with h.m.If(table.store | table.remove):
        h.m.d.sync += table.free.eq(h.free(len(table.free)))
    answers_rightly(h.assume, table, ghost)
    h.assume("full_pool_lends_none", Cat(ghost.present) == 0, when=table.free == SMALLEST.receive_blocks)
    used_rightly(h.claim, table, ghost)
    return ghost


def responder():
    """Follow one PSN, any PSN, and remember whether it has been accepted."""
    block = Responder(SMALLEST)
    h = without_its_map(block)
    qp, inner, psn = FollowedQp(h, block), h.inside(block), h.constant(PSN_BITS)
    d, f, state, request, verdicts = inner.d, inner.findings, qp.state, inner.d.request, inner.d.verdicts.i
    ghost, owner = follow_the_map(h, block._table, qp, psn), block._owner

    def own(*states):
        return qp.in_hand & qp.in_state(*states)

    penalty = block.advising.advice.penalty
    h.assume("advice_holds", penalty == h.past(penalty), when=h.stalls["replies"])
    live = h.flag(rises=own("STEP_BACK") & (qp.settings.receive_mpr * MPR_UNIT <= MPR), falls=qp.set_up)
    h.assume("is_set", live, when=owner.taking & owner.chosen["request"] & (owner.next_row == qp.number))
    at_once = qp.in_state("SORT") & f.usual & (f.in_order | f.near & ~f.seen)
    accepting, placing = h.wire(qp.in_state("ACCEPT") | at_once), verdicts.valid & verdicts.p.verdict.place
    h.claim("placed_as_accepted", placing == accepting & request.packet.held)
    allowed = request.permitted & ~request.packet.trimmed
    h.claim("only_permitted", allowed & (verdicts.p.verdict.address == request.address), when=placing)

    # The number names a new packet once cack has gone half-way round, so it is forgotten then.
    gap = h.wire(between(psn, state.cack_psn))
    taking = qp.in_hand & accepting & (request.packet.psn == psn)
    accepted = h.flag(rises=taking, falls=~live | (gap[-2:] == 1))
    passed = live & h.past(live) & (h.past(gap) < distance(state.cack_psn, h.past(state.cack_psn)))
    h.claim("placed_once", ~accepted, when=taking)
    h.claim("within_the_window", gap < MPR, when=taking)
    h.claim("no_hole_passed", accepted, when=passed)
    counted, present = h.flag(rises=own("START")), Cat(ghost.present)
    ready = live & (state.status == QpState.READY)
    h.claim("blocks_are_counted", Mux(counted, state.blocks, 0) == count_ones(present))
    h.claim("all_come_back", present == 0, when=~ready & ~own("RELEASE", "COMMAND"))
    h.cover("placed_far_ahead", taking & placing & block._table.store)
    h.cover("duplicate", accepted & qp.in_hand & (request.packet.psn == psn) & block.count.rx_duplicates)
    h.cover("hole_closed", passed & h.past(own("PASS")))
    others = Cat(each.valid for each in (block.failed, block.unplaced, block.overflow, block.doorbell))
    h.hint(Cat(others, qp.number, block.command.p.index, block.requests.p.qp, qp.context.receive_psn) == 0)
    h.hint(~(live & qp.in_state("COMMAND")))

    # Where the PSN's bit is. The second of the QP's own words is still in its block during `REFILL`.
    first, owned = h.wire(distance(state.cack_psn, -1)), Mux(own("REFILL"), OWN_WORDS - 1, OWN_WORDS)
    ahead = h.wire(distance(psn[WORD_LOG:], first[WORD_LOG:]))
    in_block = present.bit_select(psn[WORD_LOG:PLACE_BITS], 1)
    in_block = h.wire(in_block & ghost.value.body.word.arrived.bit_select(psn[:WORD_LOG], 1))
    bit = Mux(ahead < owned, own_bit(state, "arrived", psn), in_block & (gap < MPR))
    h.lemma("bit_is_true", accepted == bit, when=ready & (gap[-2:] == 0))
    h.lemma("bit_is_in_the_span", gap < state.span, when=ready & accepted & (gap[-2:] == 0))
    word = distance(ahead[: PLACE_BITS - WORD_LOG], owned) + owned
    h.lemma(
        "block_is_in_the_window", Cat(psn[:WORD_LOG], word) < first[:WORD_LOG] + MPR, when=ready & in_block
    )
    h.lemma("keys_in_use", present[len(present) // 2 + SMALLEST.immediates :] == 0)
    h.lemma("window_fits", counted & (qp.settings.receive_mpr * MPR_UNIT <= MPR), when=live)

    starting, next_key = h.inside(block, "_command_states").starting, d.blocks._next_key
    h.lemma("sets", starting == qp.in_state("START"), when=~qp.in_state("RELEASE"))
    h.lemma("sets", ~live, when=qp.in_hand & starting | own("STEP_BACK"))
    h.lemma("fails", ~ready, when=own("RELEASE"))
    h.lemma("released", next_key <= Mux(qp.in_state("RELEASE"), len(present), 0))
    h.lemma("released", Cat(bit & (key < next_key) for key, bit in enumerate(present)) == 0, when=qp.in_hand)
    moving = steps_hold(h, qp, inner, ghost, ready)
    h.lemma("passes_what_has_arrived", accepted == qp.in_hand & moving, when=ready & (gap == 0))
    return h


def steps_hold(h, qp, inner, ghost, ready):
    """What is known in each state that can last. Returns whether cack is about to move."""
    d, f, admission, table = inner.d, inner.findings, inner.admission, inner.self._table
    state, packet, in_state = d.state, d.request.packet, qp.in_state
    first, under_way = h.wire(distance(state.cack_psn, -1)), ghost.searching | table.done
    h.lemma("searches", in_state(*SEARCHING) & ~(ghost.searching & table.done), when=under_way)
    h.lemma("searches", ghost.key[KEY_BITS:] == d.qp, when=under_way | in_state("DELIVER"))
    h.lemma("searches", table.find & (table.key == ghost.key), when=table.done & ~in_state("GATHER_SACK"))
    h.lemma("searches", ~ghost.fresh, when=ghost.searching)
    due = h.inside(inner.advance, "states").due
    h.lemma(
        "delivers", ghost.fresh & ghost.key[KEY_BITS - 1] & (table.found | ~due), when=in_state("DELIVER")
    )
    h.lemma("moves_when_ready", ready, when=qp.in_hand & in_state("KEEP", "PASS", "REFILL"))
    h.lemma("serves_a_live_qp", ready | (state.status != QpState.READY), when=qp.in_hand & in_state("LOOK"))

    gap = between(packet.psn, state.cack_psn)
    allowed = (state.status == QpState.READY) & d.request.permitted & ~packet.trimmed
    looked = [
        (f.gap == gap) & ~gap[-1] & ~f.near & admission._far & ~admission._old & ~f.in_order,
        f._odd == (packet.psn[WORD_LOG] != first[WORD_LOG]),
        admission._beyond == (gap[7:] >= d.settings.receive_mpr),
        allowed | ~f._plain,
    ]
    h.lemma("looks", Cat(looked).all(), when=in_state("LOOK"))
    h.lemma("looks", d.settings == qp.settings, when=qp.in_hand & in_state("LOOK"))

    passing = in_state("PASS", "REFILL") | in_state("KEEP") & f.in_order
    h.lemma("passes", (d.packets == 1) & (d.place == (first + 1)[: len(d.place)]), when=passing)
    later = Mux(first[WORD_LOG], state.own[0].arrived, state.own[1].arrived)
    h.lemma("refills", (first[:WORD_LOG] == 0) & (later == 0), when=in_state("REFILL"))
    return passing & (inner.advance._more | ~in_state("REFILL"))


def queues():
    """A lane matches verdicts to payloads by their order, so one that was lost would misplace the rest."""
    block = Responder(SMALLEST)
    h = without_its_map(block)
    table = block._table
    h.m.d.comb += [
        each.eq(h.free(each.shape())) for each in (table.done, table.found, table.value, table.free)
    ]
    h.checks["claim"].clear()  # The stream rule needs the lemmas of `responder`, and is proved there.
    in_state, inner = h.machine(block), h.inside(block)
    verdicts, entries = inner.d.verdicts, inner.d.entries
    h.claim("verdict_has_room", verdicts.i.ready, when=verdicts.i.valid)
    placing = verdicts.i.valid & verdicts.i.p.verdict.place
    h.claim("ledger_has_room", entries.i.valid & entries.i.ready, when=placing)
    h.cover("placed", placing)

    for fifo in (verdicts, entries):
        ram = h.inside(fifo, "_in_ram")
        in_ram = distance(ram.written, ram.read)
        h.lemma("level", (fifo.level == in_ram + fifo.o.valid) & (in_ram <= 1 << ram.bits))
    judging = in_state("REQUEST", "SORT", "LOOK", "JUDGE", "ACCEPT")
    h.lemma("verdicts_to_spare", verdicts.level < VERDICT_DEPTH, when=judging)
    h.lemma("room_stays", entries.i.ready, when=judging & inner.room)
    h.lemma("usual_has_room", inner.room, when=in_state("LOOK") & inner.findings._plain)
    return h


@pytest.mark.signoff
def test_queues_have_room(tmp_path):
    prove(queues(), tmp_path, depth=3)
    reach(queues(), tmp_path, depth=6)


@pytest.mark.signoff
def test_responder(tmp_path):
    prove(responder(), tmp_path, depth=5)


@pytest.mark.signoff
def test_responder_is_covered(tmp_path):
    reach(responder(), tmp_path, depth=17, skip=15)


@pytest.mark.signoff
@pytest.mark.parametrize(
    ("owner", "method", "old", "new", "claim"),
    [
        (MrcAdmission, "_judge", "self._old | self._seen", "self._old", "placed_once"),
        (Findings, "work_out", "follows(packet.psn,", "follows(packet.psn & ~1,", "no_hole_passed"),
    ],
)
def test_a_careless_admission_is_caught(tmp_path, owner, method, old, new, claim):
    with mutated(owner, method, old, new):
        refute(responder(), tmp_path, claim, depth=16)
