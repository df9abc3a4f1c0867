"""The cases of Ultra Ethernet: a few on the model under the monitor, and more on the RTL."""

from collections import Counter

import pytest

from mrcnic_hw.abi.uet import UET_BLOCK
from tests.bench.launch import require_verilator
from tests.uet.watched import WatchedModel

from .benches import UET
from .case import run_case
from .mix import THEMES


def missed(counts, names):
    return [name for name in names if not counts["NIC counter", name]]


def test_contexts_open_and_close_under_loss_and_lies_on_the_model():
    counts = sum((run_case(UET, number, start=WatchedModel) for number in (0, 7)), Counter())
    assert counts["UET", "write OK"] and counts["UET", "write REMOTE_ACCESS_ERROR"]
    assert missed(counts, ["contexts_closed", "retransmits", "rx_duplicates", "rx_trimmed"]) == []


@pytest.mark.signoff
def test_the_rtl_keeps_every_promise_and_moves_every_counter():
    require_verilator()
    counts = sum((run_case(UET, number) for number in range(2 * len(THEMES))), Counter())
    assert missed(counts, set(UET_BLOCK.counters) - {"contexts_abandoned"}) == []
