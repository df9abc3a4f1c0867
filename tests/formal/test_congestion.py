"""cwnd stays in bounds."""

import pytest

from mrcnic_hw.abi.commands import CC_PROFILES, Op
from mrcnic_hw.congestion.nscc import Nscc
from mrcnic_hw.congestion.window import WindowController
from mrcnic_hw.messages import CWND_BITS
from tests.formal.harness import SMALLEST, Harness, mutated
from tests.formal.owners import FollowedQp
from tests.formal.solver import prove, reach, refute


def congestion():
    """For any `low` and `high`: if the initial window and the profile's limits lie between, so does cwnd."""
    block = Nscc(SMALLEST, "nscc")
    h = Harness(block)
    qp, profiles = FollowedQp(h, block), block._profiles
    low, high, number = h.constant(CWND_BITS), h.constant(CWND_BITS), h.constant(range(CC_PROFILES))

    def between(cwnd):
        return (low <= cwnd) & (cwnd <= high)

    def suits(profile):
        return between(profile.min_cwnd) & (profile.max_cwnd <= high)

    setting = profiles.write_enable & (profiles.write_address == number)
    spoiling = setting & ~suits(profiles.write_data)
    suitable = h.flag(rises=setting & ~spoiling, falls=spoiling)
    starting = qp.in_hand & qp.in_state("START") & (block.command.p.op == Op.SET_QP)
    bound = h.flag(
        rises=starting & suitable & (qp.context.cc_profile == number) & between(qp.context.initial_cwnd),
        falls=qp.set_up | spoiling | qp.in_hand & qp.in_state("START"),
    )
    window = block.answers
    promised = window.valid & h.latch(bound & qp.in_hand, when=~window.valid)
    h.claim("window_in_bounds", between(window.p.cwnd) & (window.p.qp == qp.number), when=promised)
    h.claim("cwnd_in_bounds", between(qp.state.cwnd), when=bound)
    first = h.latch(qp.context.initial_cwnd, when=starting)
    h.cover("cut_to_the_floor", promised & (window.p.cwnd == low) & (first > low))
    h.cover("held_at_the_ceiling", promised & (window.p.cwnd == high) & (first < high))

    h.lemma("profile", suits(h.watch(profiles, number)), when=suitable)
    h.lemma("names_the_profile", suitable & (qp.settings.cc_profile == number), when=bound)
    h.lemma("ceiling", qp.state.max_cwnd <= high, when=bound & ~(qp.in_hand & qp.in_state("CAP_BASE")))
    working = ~qp.in_state("IDLE", "COMMAND", "START", "SIGNAL")
    h.lemma("profile_in_hand", suits(profiles.read_data), when=bound & qp.in_hand & working)
    signalled = qp.in_hand & ~qp.in_state("COMMAND", "START")
    h.lemma("settings_in_hand", block._owner.settings.cc_profile == number, when=bound & signalled)
    h.lemma("commanding", qp.commanding == qp.in_state("COMMAND", "START"), when=~qp.in_state("IDLE"))
    return h


def test_congestion(tmp_path):
    prove(congestion(), tmp_path, depth=3)


@pytest.mark.signoff
def test_congestion_is_covered(tmp_path):
    reach(congestion(), tmp_path, depth=20)


@pytest.mark.signoff
def test_a_clamp_without_a_floor_is_caught(tmp_path):
    with mutated(WindowController, "clamp", "below(window, low) | (high < low)", "high < low"):
        refute(congestion(), tmp_path, "window_in_bounds", depth=20)
