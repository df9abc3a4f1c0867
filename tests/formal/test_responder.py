"""No PSN is placed twice, cack never passes a hole, and only permitted writes are placed."""

import pytest
from amaranth.hdl import Cat

from mrcnic_hw.abi.config import MPR_UNIT
from mrcnic_hw.engine.bitmap import WORD_LOG
from mrcnic_hw.engine.responding import VERDICT_DEPTH
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.protocol import PSN_BITS
from mrcnic_hw.transports.mrc.responder.admission import Admission
from mrcnic_hw.transports.mrc.responder.core import Responder
from tests.formal.harness import SMALLEST, Harness, mutated
from tests.formal.owners import FollowedQp
from tests.formal.solver import prove, reach, refute

MPR = SMALLEST.mpr
PLACE_BITS = (MPR - 1).bit_length()


def responder():
    """Follow one PSN, any PSN, and remember whether it has been accepted."""
    block = Responder(SMALLEST)
    h = Harness(block)
    qp, inner, psn = FollowedQp(h, block), h.inside(block), h.constant(PSN_BITS)
    state, request, bitmap, verdicts = qp.state, inner.d.request, inner.d.bitmap, inner.d.verdicts.i

    penalty = block.advising.advice.penalty
    h.assume("advice_holds", penalty == h.past(penalty), when=h.stalls["replies"])
    erased = qp.in_hand & qp.in_state("ERASE") & bitmap.done
    live = h.flag(rises=erased & (qp.settings.receive_mpr * MPR_UNIT <= MPR), falls=qp.set_up)
    checks = h.inside(inner.admission, "_checking_states")
    accepting = qp.in_state("ACCEPT") | qp.in_state("SORT") & checks.usual & checks.fits & (checks.gap == 0)
    placing = verdicts.valid & verdicts.p.verdict.place
    h.claim("placed_as_accepted", placing == accepting & request.packet.held)
    allowed = request.permitted & ~request.packet.trimmed
    h.claim("only_permitted", allowed & (verdicts.p.verdict.address == request.address), when=placing)

    # The number names a new packet once cack has gone half-way round, so it is forgotten then.
    gap = distance(psn, state.cack_psn + 1)
    taking = live & qp.in_hand & accepting & (request.packet.psn == psn)
    accepted = h.flag(rises=taking, falls=~live | (gap[-2:] == 1))
    passed = live & h.past(live) & (h.past(gap) < distance(state.cack_psn, h.past(state.cack_psn)))
    h.claim("placed_once", ~accepted, when=taking)
    h.claim("within_the_window", gap < MPR, when=taking)
    h.claim("no_hole_passed", accepted, when=passed)
    h.cover("placed", taking & placing)
    h.cover("duplicate", accepted & qp.in_hand & (request.packet.psn == psn) & block.count.rx_duplicates)
    h.cover("hole_closed", passed & (h.past(gap) != 0))
    others = Cat(each.valid for each in (block.failed, block.unplaced, block.overflow, block.doorbell))
    h.hint(Cat(others, qp.number, block.command.p.index, block.requests.p.qp, qp.context.receive_psn) == 0)
    h.hint(~(live & qp.in_state("COMMAND")))

    word = h.watch(h.inside(bitmap).ring, Cat(psn[WORD_LOG:PLACE_BITS], qp.number))
    bit = word.arrived.bit_select(psn[:WORD_LOG], 1)
    # A run leaves the bitmap one cycle before cack moves over it.
    settled = live & ~(qp.in_hand & qp.in_state("ADVANCE") & bitmap.done)
    h.lemma("bit_is_true", accepted == (gap < MPR) & bit, when=settled & (gap[-2:] == 0))
    h.lemma("bit_is_in_the_span", gap[:PLACE_BITS] < state.span, when=settled & bit)
    h.lemma("window_fits", qp.settings.receive_mpr * MPR_UNIT <= MPR, when=live)
    h.lemma("starts_afresh", ~live, when=qp.in_hand & qp.in_state("ERASE"))

    bitmap_in = h.machine(bitmap)
    waits = {
        "ADVANCE": ("HOLD", "FIND_RUN", "COUNT"),
        "GATHER_SACK": ("FIRST_WORD", "SECOND_WORD", "THIRD_WORD"),
        "ERASE": ("ERASE",),
    }
    for waiting, steps in waits.items():
        h.lemma("bitmap_in_step", bitmap_in(*steps) == qp.in_state(waiting) & ~bitmap.done)
    h.lemma("bitmap_in_step", qp.in_state(*waits), when=bitmap.done)
    behind = bitmap.done | (psn[WORD_LOG:PLACE_BITS] < h.inside(bitmap).place)
    h.lemma("erased", ~bit, when=qp.in_hand & qp.in_state("ERASE") & behind)
    return h


def queues():
    """A lane matches verdicts to payloads by their order, so one that was lost would misplace the rest."""
    block = Responder(SMALLEST)
    h = Harness(block)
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
    judging = in_state("REQUEST", "SORT", "JUDGE", "ACCEPT")
    h.lemma("verdicts_to_spare", verdicts.level < VERDICT_DEPTH, when=judging)
    h.lemma("room_stays", entries.i.ready, when=judging & inner.room)
    return h


@pytest.mark.signoff
def test_queues_have_room(tmp_path):
    prove(queues(), tmp_path, depth=3)
    reach(queues(), tmp_path, depth=6)


@pytest.mark.signoff
def test_responder(tmp_path):
    prove(responder(), tmp_path, depth=6)


@pytest.mark.signoff
def test_responder_is_covered(tmp_path):
    reach(responder(), tmp_path, depth=29, skip=27)


@pytest.mark.signoff
@pytest.mark.parametrize(
    ("old", "new", "claim"),
    [
        ("old | d.bitmap.arrived", "old", "placed_once"),
        ("fits & (gap == 0)", "fits & (gap <= 1)", "no_hole_passed"),
    ],
)
def test_a_careless_admission_is_caught(tmp_path, old, new, claim):
    with mutated(Admission, "_checking_states", old, new):
        refute(responder(), tmp_path, claim, depth=24)
