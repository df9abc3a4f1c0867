"""Reading GOAL traces, and refusing the formats that are not read."""

import gzip
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrcnic.errors import InputError
from mrcnic.scenario import ideal_us
from tests.sim.scenario.helpers import ROOT, plan_of, refusal

EXAMPLE = ROOT / "examples/training-step.goal"


def goal(folder, *ranks):
    """Each rank's statements are separated by semicolons, and get a line each."""
    blocks = "".join(f"rank {rank} {{\n{text.replace(';', chr(10))}\n}}\n" for rank, text in enumerate(ranks))
    path = folder / "trace.goal"
    path.write_text(f"num_ranks {len(ranks)}\n{blocks}")
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("goal")


@settings(deadline=None, max_examples=40, derandomize=True)
@given(
    messages=st.lists(
        st.tuples(st.integers(0, 1 << 32), st.integers(0, 1 << 40)),
        min_size=1,
        max_size=4,
        unique_by=lambda m: m[1],
    ),
    gap=st.sampled_from([" ", "\t", "   ", " /* a note */ "]),
    ending=st.sampled_from(["\n", "\r\n", ";\n\n", " // } note\n", " # note\n", "\n/* two\nlines */\n"]),
    case=st.sampled_from([str, str.upper]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_trace_reads_the_same_however_it_is_typed(folder, messages, gap, ending, case, encoding):
    lines = ["num_ranks 2", "rank 1 {"]
    lines += [f"l{n}: recv {size}b from 0 tag {tag:014} cpu 3nic 0" for n, (size, tag) in enumerate(messages)]
    lines += ["}", "rank 0", "{", "l0 requires first", "first : calc 1500 cpu 2"]
    lines += [f"l{n}: send {size} b to 1 nic 0 tag {tag}" for n, (size, tag) in enumerate(messages)]
    path = folder / "typed.GOAL"
    path.write_bytes(case(ending.join(line.replace(" ", gap) for line in [*lines, "}"])).encode(encoding))
    plan = plan_of(path=path)
    assert [(f.src, f.dst, f.bytes, f.immediate) for f in plan.flows] == [
        (0, 1, n, True) for n, _ in messages
    ]
    assert [plan.trace.operations[flow.operation].tag for flow in plan.flows] == [tag for _, tag in messages]
    assert ideal_us(plan) > 1.5 and not plan.notes


@settings(deadline=None, max_examples=150, derandomize=True)
@given(st.data())
def test_a_damaged_trace_runs_to_its_end_or_is_refused_by_name(folder, data):
    words = EXAMPLE.read_text().replace("\n", " \n ").split(" ")
    pool = st.sampled_from([*words, "", "-1", "1e400", "irequires", "/*", "nic", ":"]) | st.text(max_size=3)
    for _ in range(data.draw(st.integers(1, 3))):
        words[data.draw(st.integers(0, len(words) - 1))] = data.draw(pool)
    (path := folder / "damaged.goal").write_text(" ".join(words), encoding="utf-8")
    try:
        assert ideal_us(plan_of(path=path)) > 0
    except InputError as error:
        assert str(error).startswith(str(path))


def test_a_long_chain_needs_no_deep_stack(folder):
    chain = "".join(f"l{n}: calc 0; l{n + 1} requires l{n};" for n in range(3000))
    assert len(plan_of(path=goal(folder, chain + "l3000: send 1b to 1", "recv 1b from 0")).flows) == 1


def test_each_nic_is_a_host_unless_there_are_too_few(folder):
    path = goal(folder, "send 1b to 1 nic 1; send 1b to 0; recv 1b from 0", "recv 1b from -1 tag -1 nic 0")
    own, shared = plan_of(path=path), plan_of("fabric.hosts=2", path=path)
    assert own.network.hosts == 4 and [(flow.src, flow.dst) for flow in own.flows] == [(1, 2)]
    assert [(flow.src, flow.dst) for flow in shared.flows] == [(0, 1)] and "share one host" in shared.notes[0]


def test_a_receive_that_is_too_small_is_pointed_out(folder):
    plan = plan_of(path=goal(folder, "send 9b to 1", "recv 8b from 0"))
    assert plan.flows[0].bytes == 9 and "recv on line 6 only 8" in plan.notes[0]


def test_jobs_run_beside_a_trace():
    plan = plan_of('job=[{kind="all-gather", bytes=64}]', path=EXAMPLE)
    assert len({flow.id for flow in plan.flows}) == 8 + 12 and ideal_us(plan) > 100


SWAP = "a: recv 1b from {0}; b: send 1b to {0}; b requires a"


@pytest.mark.parametrize(
    ("first", "second", "line", "cause"),
    [
        (
            SWAP.format(1),
            SWAP.format(0),
            3,
            "deadlock: rank 0's recv on line 3 waits for rank 1's send on line 9",
        ),
        (
            "a: calc 1; b: calc 1; a requires b; b irequires a",
            "",
            3,
            "calc on line 4, which waits for the first",
        ),
        ("send 1b to 1", "", 3, "unmatched message: rank 0's send to rank 1 with tag 0 has no recv"),
        ("send 1b to 1 tag 4", "recv 1b from 0 tag 5", 6, "those of rank 0 to rank 1 have tag 4"),
        (
            "send 1b to 1",
            "recv 1b from 0; recv 1b from -1 tag -1",
            7,
            "from any rank with any tag has no send",
        ),
        ("send 1b to 2", "", 3, "from 0 to 1, not '2'"),
        ("send 1b to -1", "", 3, "from 0 to 1"),
        ("send 1b from 1", "", 3, "write it as"),
        ("send 1,000b to 1", "", 3, "whole number of bytes"),
        ("a: sned 1b to 1", "", 3, "did you mean send?"),
        ("send 1b to 1 tga 2", "", 3, "did you mean tag?"),
        ("send 1b to 1 tag 2 tag 3", "", 3, "twice"),
        ("calc -5", "", 3, "nanoseconds"),
        ("calc 5 000", "", 3, "unknown word '000'"),
        ("a: calc 1; a: calc 2", "", 4, "already on line 3"),
        ("a: calc 1; a requires b", "b: calc 1", 4, "no operation with the label 'b'"),
        ("a: calc 1; a requires a a", "", 4, "its own line"),
        ("}; rank 1 {", "", 6, "rank 1 is already on line 4"),
        ("rank 1 {", "", 3, "still open"),
        ("/* a", "", 3, "never ends"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_refusals_name_the_line_and_the_cause(folder, first, second, line, cause):
    message = refusal(path=(path := goal(folder, first, second)))
    assert message.startswith(f"{path}, line {line}: ") and cause in message


def test_whole_traces_that_cannot_run_are_refused(folder):
    assert "nothing for a fabric" in refusal(path=goal(folder, "calc 1", "calc 1"))
    assert "limit is 3,600 s" in refusal(path=goal(folder, "calc 3e12; calc 3e12", ""))
    assert "4 ranks but the fabric has 3" in refusal("fabric.hosts=3", path=EXAMPLE)
    assert "no effect" in refusal("workload.time_unit=us", path=EXAMPLE)
    (cut := folder / "cut.goal").write_text(EXAMPLE.read_text()[:-2])
    assert "rank 3 has no closing }" in refusal(path=cut)


@pytest.mark.parametrize(
    ("name", "contents", "said"),
    [
        ("a.bin", struct.pack("<QI", 4223, 2), "LogGOPSim binary"),
        ("a.goal", struct.pack("<QI", 4223, 2), "LogGOPSim binary"),
        ("a.0.et", b"\x07\n\x050.0.4\x9c\x01", "Chakra"),
        ("a.txt", b"DATA\n2\nconv1 -1 100 NONE 0\n", "ASTRA-sim or SimAI workload"),
        ("a.yml", b"topology: [ Ring ]\nnpus_count: [ 8 ]\n", "ASTRA-sim configuration"),
        ("a.json", b'{"scheduling-policy": "LIFO"}', "ASTRA-sim configuration"),
        ("a.cm", b'[{"src": 0}]', "JSON"),
        ("a.yaml", b"flows:\n- 1\n", "YAML"),
        ("a", b"\xd4\xc3\xb2\xa1\2\0\4\0", "packet capture"),
        ("a.goal.gz", gzip.compress(b"num_ranks 2"), "compressed"),
        ("a.txt", b"// mine\nnum_ranks 2\n", "GOAL trace"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_that_is_not_read_is_refused_by_its_name(folder, name, contents, said):
    (path := folder / name).write_bytes(contents)
    cdf = refusal("workload.kind=poisson", f"workload.cdf_file={path}")
    for message in (refusal(path=path), refusal(f"workload.file={path}"), refusal(topo=path), cdf):
        assert message.startswith(f"{path}: this is ") and said in message
