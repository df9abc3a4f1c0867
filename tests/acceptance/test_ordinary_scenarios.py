"""Scenarios drawn at random from what users run, under default settings."""

from random import Random

import pytest

from mrcnic.run import run_plan
from mrcnic.scenario.load import plan_from

TOTAL_BYTES = 4_000_000
WAITED_ROUND_TRIPS = 20
"""Beside the time on the wires: enough to find a few losses in a row."""


def draw(seed):
    """A scenario, and the share of its fabric's rate that its fault leaves."""
    random = Random(f"ordinary {seed}")
    leaves, spines, each = random.choice([2, 4]), random.choice([2, 3, 4]), random.choice([2, 4, 6])
    fabric = {"hosts": leaves * each, "leaves": leaves, "spines": spines, "trim": random.random() < 0.6}
    fabric |= {
        "link_gbps": random.choice([10, 50, 100, 200]),
        "link_delay_ns": random.choice([200, 1000, 3000]),
    }
    fabric["routing"] = random.choice(["ecmp", "structured-ev", "srv6"])
    kind = random.choice(["permutation", "incast", "all-to-all"])
    flows = fabric["hosts"] ** (2 if kind == "all-to-all" else 1)
    size = min(round(10 ** random.uniform(3, 6)), TOTAL_BYTES // flows)
    spine = {
        "at": f"spine{random.randrange(spines)}",
        "from_us": random.uniform(0, size / fabric["link_gbps"] / 125),
    }
    faults, left = random.choice(
        [
            ([], 1),
            ([{"kind": "loss", "rate": 0.005}], 0.95),
            ([{"kind": "blackhole", **spine}], 1 - 1 / spines),
            ([{"kind": "down", **spine}], 1 - 1 / spines),
        ]
    )
    nic = {"tuned": random.random() < 0.75}
    return {
        "seed": seed,
        "fabric": fabric,
        "nic": nic,
        "workload": {"kind": kind, "bytes": size},
        "fault": faults,
    }, left


@pytest.mark.parametrize(
    "seeds", [range(20), pytest.param(range(20, 320), marks=pytest.mark.signoff)], ids=len
)
def test_no_flow_fails_and_nearly_all_end_in_time(seeds):
    lateness, hits = {}, 0
    for seed in seeds:
        tables, left = draw(seed)
        results = run_plan(plan_from(tables, "drawn"), backend="model")
        assert results.ok, (tables, results.problems)
        assert results.totals["dropped"] or not results.counters["nic"]["evs_retired"], tables
        hits += any(fault.hits for fault in results.faults)
        round_trip_us = plan_from(tables | {"nic": {}}, "drawn").nscc.base_rtt_ns / 1000
        allowed_us = 1.2 * results.ideal_us / left + WAITED_ROUND_TRIPS * round_trip_us
        lateness[seed] = results.completion_us / allowed_us
    late = {seed: round(share, 2) for seed, share in lateness.items() if share > 1}
    assert hits > len(seeds) / 3
    assert len(late) <= len(seeds) / 20 and max(lateness.values()) < 2, late
