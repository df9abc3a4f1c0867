from collections import Counter
from itertools import accumulate, pairwise
from random import Random
from statistics import mean, stdev

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrcnic.errors import InputError
from mrcnic.scenario import ideal_us
from mrcnic.scenario.sizes import read_cdf
from tests.sim.scenario.helpers import ROOT, plan_of, refusal, write

RING, POISSON = "workload.kind=ring-all-reduce", "workload.kind=poisson"


def test_a_ring_follows_the_order_of_its_hosts_and_spreads_its_channels_over_the_qps():
    plan = plan_of(RING, "workload.hosts=[9, 2, 5]", "nic.qps_per_pair=16", "workload.bytes=192 KiB")
    assert {(flow.src, flow.dst) for flow in plan.flows} == {(9, 2), (2, 5), (5, 9)}
    assert len({flow.connection for flow in plan.flows if flow.trigger is None}) == 3 * 16
    assert {flow.bytes for flow in plan.flows} == {4096}


@pytest.mark.parametrize("ranks", range(2, 20))
def test_no_rank_of_the_double_tree_sends_more_than_the_array_twice(ranks):
    plan = plan_of("workload.kind=tree-all-reduce", f"fabric.hosts={ranks}", "workload.bytes=8")
    assert len(plan.flows) == 4 * (ranks - 1)
    assert max(Counter(flow.src for flow in plan.flows).values()) <= 4


def test_a_rings_ideal_time_is_its_steps_when_small_and_its_link_when_large():
    switch = (RING, "fabric.hosts=8", "fabric.leaves=1")
    assert ideal_us(plan_of(*switch, "workload.bytes=32")) == pytest.approx(15 * 2, rel=0.02)
    link_us = 2 * 7 / 8 * 16e6 * 8 / 97e3
    assert ideal_us(plan_of(*switch, "workload.bytes=16 MB")) == pytest.approx(link_us, rel=0.01)


def test_jobs_keep_to_their_hosts_and_their_own_qps():
    plan = plan_of('job=[{hosts="0-1, 4-5"}, {kind="incast", hosts=[4, 0, 1], start_us=2}]')
    first, second = ([flow for flow in plan.flows if flow.job == job] for job in (0, 1))
    assert sorted(flow.dst for flow in first) == [0, 1, 4, 5]
    assert all(flow.src // 4 != flow.dst // 4 for flow in first)
    assert [(flow.src, flow.dst, flow.start_ns) for flow in second] == [(0, 4, 2000), (1, 4, 2000)]
    assert not {flow.connection for flow in first} & {flow.connection for flow in second}
    assert [flow.id for flow in plan.flows] == list(range(1, 7))


def test_a_collectives_triggers_keep_clear_of_a_matrixs():
    matrix = ROOT / "examples/gather-scatter.cm"
    plan = plan_of('job=[{kind="all-gather", bytes=64, iterations=2}]', path=matrix)
    assert len({trigger.id for trigger in plan.triggers}) == len(plan.triggers) > 4


def test_another_kind_drops_only_the_keys_that_it_has_no_use_for():
    path = ROOT / "examples/shared-cluster.toml"
    plan = plan_of("job.0.kind=all-gather", "job.1.kind=incast", "job.2.bytes=50 KB", path=path)
    assert [(job.kind, job.iterations) for job in plan.jobs[:2]] == [("all-gather", 2), ("incast", 1)]
    assert {flow.bytes for flow in plan.flows if flow.job == 2} == {50_000}


@pytest.mark.parametrize(
    "sizes", ["bytes=50 KB", 'sizes=[["1 KB", 3], [2e5, 1]]', f"cdf_file={ROOT / 'examples/mixed-sizes.cdf'}"]
)
def test_poisson_arrivals_offer_their_load_with_exponential_gaps(sizes):
    keys = ("hosts=0-3", "load=0.4", "duration_us=5000", "start_us=7", sizes)
    flows = plan_of(POISSON, "fabric.planes=2", *(f"workload.{key}" for key in keys)).flows
    assert 8 * sum(flow.bytes for flow in flows) / (4 * 5e6) == pytest.approx(0.4 * 200, rel=0.1)
    assert len({(flow.src, flow.dst) for flow in flows}) == 12
    gaps = [b - a for a, b in pairwise(flow.start_ns for flow in flows if flow.src == 0)]
    assert stdev(gaps) == pytest.approx(mean(gaps), rel=0.15)
    assert flows[0].start_ns >= 7000 and flows[-1].start_ns <= 5_007_000


def test_the_seed_decides_the_arrivals():
    assert plan_of(POISSON, seed=2).flows == plan_of(POISSON, seed=2).flows != plan_of(POISSON).flows


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("100 0.5; 300 1", 1),
        ("# web; 100\t50; ; 3e2 100.0", 1),
        ("size,cdf; 100,50%; 300,100%", 1),
        ("150.0; 100 0.5; 300 1.0", 1),
        ("Sizes; bytes;percent; 100;50,0; 300;100", 1),
        ('"size","cdf"; "100","0.5"; "300","1"', 1),
        ("100.000 0.500; 300.000 1.000", 1),
        ("100, 0.5,; 300 , 1", 1),
        ("1 1 0; 1 1 0.5; 3 1 1", 100),
    ],
)
def test_cdf_files_as_they_are_published(tmp_path, text, unit):
    sizes, random = read_cdf(write(tmp_path / "sizes", text), unit), Random(1)
    drawn = [sizes.draw(random) for _ in range(2000)]
    assert sizes.mean_bytes == 150 == pytest.approx(mean(drawn), rel=0.03)
    assert min(drawn) == 100 and max(drawn) <= 300 and 900 < drawn.count(100) < 1100


@settings(deadline=None, max_examples=60, derandomize=True)
@given(
    weights=st.dictionaries(st.integers(1, 10**9), st.integers(1, 50), min_size=1, max_size=6),
    gap=st.sampled_from([" ", "\t", ",", ", ", ";"]),
    whole=st.sampled_from([1, 100]),
)
def test_a_cdf_with_its_mean_reads_the_same_however_it_is_typed(tmp_path_factory, weights, gap, whole):
    total, sizes = sum(weights.values()), sorted(weights)
    mean_bytes = sum(size * weight for size, weight in weights.items()) / total
    shares = accumulate(weights[size] for size in sizes)
    lines = [f"{size}{gap}{whole * share / total}" for size, share in zip(sizes, shares, strict=True)]
    (path := tmp_path_factory.getbasetemp() / "typed.cdf").write_text("\n".join([str(mean_bytes), *lines]))
    read = read_cdf(path, 1)
    assert read.mean_bytes == pytest.approx(mean_bytes) and not read.notes
    assert {read.at(share / 1000) for share in range(1000)} == set(sizes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "end at 1 or 100"),
        ("1 0.2; 2 0.8", "end at 1 or 100"),
        ("1,000 0.5; 2,000 1", "line 1: write a size"),
        ("1 000 0.5; 2 000 1", "line 1: '1 000 0.5' is ambiguous"),
        ("1.000;0,5; 2.000;1", "line 1: '1.000 0,5' is ambiguous"),
        ("500 0.5; 2 500 1", "line 2: '2 500 1' is ambiguous"),
        ("5 0.5; 4 1", "line 2: sizes and cumulative shares must not fall"),
        ("5 0.5; 6 x", "line 2: write a size"),
        ("1e999 1", "line 1: the size passes the limit"),
    ],
)
def test_a_bad_cdf_file_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_cdf(write(tmp_path / "sizes", text), 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("job.0.hosts=[1,16]", "job.0.hosts: there is no host 16"),
        ("job.0.hosts=0-3,2", "repeats a host"),
        ("job.0.hosts=3", "at least two"),
        ("job.0.hosts=a,b", "must be a list such as"),
        ("job.0.name=a job.1.name=a", "job.1.name: another job"),
        ("job.0.kind=incast job.0.hosts=1-3 job.0.dst=0", "use one of job.0.hosts"),
        ("job.0.iterations=2", "the kind is permutation"),
        ("job=[{}] workload.bytes=1", "[[job]] tables and no workload.kind"),
        (f"{RING} workload.bytes=6", "elements of 4 bytes"),
        (f"{RING} workload.bytes=100GB", "limit of 1 TiB"),
        (f"{RING} workload.iterations=3 workload.compute_us=6e6", "limit of 10 s"),
        (f"{RING} workload.chunk_bytes=4", "raise chunk_bytes"),
        (f"{RING} workload.chunk_bytes=3", "at least 4"),
        (f"{RING} workload.iterations=1e15", "raise chunk_bytes"),
        (f"{POISSON} workload.load=0", "must be at least"),
        (f"{POISSON} workload.load=70", "must be at most 1"),
        (f"{POISSON} workload.bytes=0", "make no load"),
        (f"{POISSON} workload.bytes=1", "lower duration_us"),
        (f"{POISSON} workload.duration_us=0", "no flow of workload arrives"),
        (f"{POISSON} workload.sizes=[1,2]", "pairs of a size and its weight"),
        (f"{POISSON} workload.sizes=[[1,0]]", "must be at least"),
        (f"{POISSON} workload.sizes=[[1,1]] workload.bytes=1", "sizes gives the sizes"),
        (f"{POISSON} workload.cdf_file=absent", "cannot be read"),
    ],
)
def test_a_bad_job_is_refused(settings, message):
    assert message in refusal(*settings.split())
