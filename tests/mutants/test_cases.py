"""Short cases of the random campaign on the designs that carry the mutants: three of each theme."""

import pytest

from tests.bench.launch import require_verilator
from tests.campaign.case import run_case
from tests.campaign.mix import THEMES

from .carriers import BENCHES


@pytest.mark.signoff
@pytest.mark.parametrize("number", range(3 * len(THEMES)))
@pytest.mark.parametrize("bench", BENCHES, ids=lambda bench: bench.name)
def test_a_short_case(bench, number):
    require_verilator()
    assert run_case(bench, number)
