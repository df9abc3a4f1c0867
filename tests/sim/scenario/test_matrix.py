import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrcnic.errors import InputError
from mrcnic.scenario import ideal_us
from mrcnic.scenario.agenda import Agenda
from tests.sim.scenario.helpers import ROOT, plan_of, refusal, write

EXAMPLE = ROOT / "examples/gather-scatter.cm"


@pytest.fixture(scope="module")
def matrix(tmp_path_factory):
    return tmp_path_factory.mktemp("matrix") / "flows.cm"


@settings(deadline=None, max_examples=50)
@given(
    flows=st.lists(
        st.tuples(st.permutations(range(4)), st.integers(0, 10**6), st.integers(0, 1 << 33)),
        min_size=1,
        max_size=5,
    ),
    gap=st.sampled_from([" ", "\t", "   "]),
    arrow=st.sampled_from(["->", " -> "]),
    ending=st.sampled_from(["\n", "\r\n", " \n\n", " # note\n", "\n# note\n  "]),
    case=st.sampled_from([str, str.upper, str.lower]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_flows_read_the_same_however_they_are_typed(matrix, flows, gap, arrow, ending, case, encoding):
    lines = ["A title of any size", "Nodes 4", f"Connections {len(flows)}"]
    lines += [f"{hosts[0]}{arrow}{hosts[1]} size {size} start {start / 4}" for hosts, start, size in flows]
    matrix.write_bytes(case(ending.join(lines)).replace(" ", gap).encode(encoding))
    plan = plan_of("workload.time_unit=us", path=matrix)
    found = [(flow.src, flow.dst, flow.start_ns, flow.bytes) for flow in plan.flows]
    assert found == [(hosts[0], hosts[1], 250 * start, size) for hosts, start, size in flows]


@settings(deadline=None, max_examples=200)
@given(st.data())
def test_a_damaged_matrix_runs_to_its_end_or_is_refused_by_name(matrix, data):
    words = EXAMPLE.read_text().replace("\n", " \n ").split(" ")
    pool = st.sampled_from([*words, "", "-1", "1e400", "msg", "oneshot"]) | st.text(max_size=3)
    for _ in range(data.draw(st.integers(1, 3))):
        words[data.draw(st.integers(0, len(words) - 1))] = data.draw(pool)
    matrix.write_text(" ".join(words), encoding="utf-8")
    try:
        assert ideal_us(plan_of(path=matrix)) > 0
    except InputError as error:
        assert str(error).startswith(str(matrix))


@pytest.mark.parametrize("size", ["2000000", "2e6", "2MB", "2 MB", "2000 kB"])
def test_sizes(matrix, size):
    assert plan_of(path=write(matrix, f"Nodes 2; 0->1 size {size} start 0")).flows[0].bytes == 2_000_000


def test_missing_ids_avoid_the_given_ones_and_messages_share_theirs(matrix):
    write(
        matrix,
        "Nodes 2; 1->0 start 0 size 1 prio 5; 0->1 id 1 msg start 0 size 1; 0->1 id 1 msg 2 start 0 size 1;"
        " 1->0 start 0 size 0",
    )
    assert [flow.id for flow in plan_of(path=matrix).flows] == [2, 1, 1, 3]


def test_a_barrier_waits_for_all_and_a_multishot_releases_one_at_a_time():
    plan = plan_of(path=EXAMPLE)
    agenda = Agenda(plan.flows, plan.triggers)
    assert agenda.due(1e6) == [0, 1, 2]

    def started(report, flows):
        return [report(flow, 1e6) or agenda.due(1e6) for flow in flows]

    assert started(agenda.sent, range(3)) == [[], [], []]
    assert started(agenda.received, (2, 0, 1)) == [[], [], [3]]
    assert started(agenda.sent, (3, 4, 5)) == [[4], [5], []]


def test_a_oneshot_starts_all_its_flows_and_wins_over_a_start_time(matrix):
    write(
        matrix,
        "Nodes 2; 0->1 start 0 size 1 send_done_trigger 7; 1->0 start 9 trigger 7 size 1;"
        " 0->1 trigger 7 size 1; trigger oneshot id 7",
    )
    plan = plan_of(path=matrix)
    agenda = Agenda(plan.flows, plan.triggers)
    assert agenda.due(0) == [0] and not agenda.sent(0, 1) and agenda.due(1) == [1, 2]
    assert plan.flows[1].start_ns == 0


@pytest.mark.parametrize(
    ("body", "line", "cause"),
    [
        ("0->4 start 0 size 1", 2, "no host 4"),
        ("1->1 start 0 size 1", 2, "itself"),
        ("0->1 start 0", 2, "no size"),
        ("0->1 size 1", 2, "never starts"),
        ("0->1 start 0 size", 2, "line ends"),
        ("0->1 start 0 size 1.5", 2, "whole number"),
        ("0->1 start 0 size 1e15", 2, "to 140737488355328"),
        ("0->1 start 0 size 1e12", 2, "limit of 32 GiB"),
        ("0->1 start -1 size 1", 2, "microseconds"),
        ("0->1 strat 0 size 1", 2, "did you mean start?"),
        ("0-1 start 0 size 1", 2, "expected a trigger or a flow"),
        ("Nodes 4; 0->1 start 0 size 1", 2, "already on line 1"),
        ("Connections 2; 0->1 start 0 size 1", 2, "'Connections 1'"),
        ("0->1 id 1 start 0 size 1; 0->1 id 1 start 0 size 1", 3, "already used on line 2"),
        ("0->1 trigger 1 size 1", 2, "not declared"),
        ("0->1 trigger 1 size 1; trigger id 1 oneshot", 2, "needs 1 signal(s) and gets 0"),
        ("0->1 start 0 size 1; trigger id 1 barrier", 3, "count"),
        ("0->1 start 0 size 1; trigger id 1", 3, "an id and a kind"),
        ("0->1 start 0 size 1; trigger id 1 oneshot; trigger id 1 multishot", 4, "twice"),
        ("0->1 start 0 size 1 send_done_trigger 1 recv_done_trigger 1; trigger id 1 oneshot", 3, "gets 2"),
        (
            "0->1 start 0 size 1 send_done_trigger 1; 1->2 trigger 1 size 1; 1->3 trigger 1 size 1;"
            " trigger id 1 multishot",
            4,
            "needs 2 signal(s) and gets 1",
        ),
        (
            "2->3 trigger 2 size 1; 0->1 trigger 1 size 1 send_done_trigger 1 recv_done_trigger 2;"
            " trigger id 1 oneshot; trigger id 2 oneshot",
            3,
            "trigger 1 is part of a cycle",
        ),
        ("failure switch_type AGG switch_id 0 link_id 0", 2, "[[fault]]"),
        ("; ".join(["0->1 start 0 size 32GiB"] * 33), 34, "1 TiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_name_the_line_and_the_cause(matrix, body, line, cause):
    message = refusal(path=write(matrix, f"Nodes 4; {body}"))
    assert message.startswith(f"{matrix}, line {line}: ") and cause in message


def test_the_matrix_must_fit_the_fabric_and_the_limits(matrix):
    assert "is for 4 hosts but the fabric has 8" in refusal("fabric.hosts=8", path=EXAMPLE)
    assert "to 8192" in refusal(path=write(matrix, "Nodes 8193; 0->1 start 0 size 1"))
    assert "no Nodes line" in refusal(path=write(matrix, "0->1 start 0 size 1"))
    assert "no flows" in refusal(path=write(matrix, "Nodes 2"))
