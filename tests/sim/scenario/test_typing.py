"""Files as people type, save and mistype them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrcnic.errors import InputError
from tests.sim.scenario.helpers import ROOT, plan_of, refusal, write

SCENARIO = (
    'seed = 3; [fabric]; hosts = 4; leaves = 2; routing = "ecmp"; [nic]; config = { wqes = 64 };'
    ' [[flow]]; dst = 1; bytes = 2000000; [[flow]]; dst = 2; [[fault]]; kind = "loss"; rate = 0.01'
)
TOPOLOGY = (ROOT / "examples/oversubscribed.topo").read_text()

habits = st.fixed_dictionaries(
    {
        "gap": st.sampled_from([" ", "\t", "  ", "\N{NO-BREAK SPACE}"]),
        "indent": st.sampled_from(["", "\t"]),
        "remark": st.sampled_from(["", " ", " # café = 5", "\n\n# [[flow]]"]),
        "ending": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    }
)
cases = st.sampled_from([str.lower, str.upper, str.title])


def save(path, text, *, gap, indent, remark, ending, encoding):
    lines = (indent + line.replace(" ", gap) + remark for line in text.splitlines())
    path.write_bytes("\n".join(lines).replace("\n", ending).encode(encoding))
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("typing")


@settings(deadline=None, max_examples=40)
@given(habits, cases, st.sampled_from(["2e6", "2_000_000", '"2 MB"', "'2mb'", '"2e6"', "2000000.0"]))
def test_a_scenario_reads_the_same_however_it_is_typed(folder, habit, case, size):
    clean = plan_of(path=write(folder / "s.toml", SCENARIO))
    text = SCENARIO.replace("; ", "\n").replace("2000000", size)
    text = text.replace("ecmp", case("ecmp")).replace("loss", case("loss"))
    assert plan_of(path=save(folder / "s.toml", text, **habit)) == clean


@settings(deadline=None, max_examples=40)
@given(habits, cases, st.sampled_from(["100", "1e2", "100.0"]))
def test_a_topology_reads_the_same_however_it_is_typed(folder, habit, case, speed):
    (path := folder / "f.topo").write_text(TOPOLOGY)
    clean = plan_of(topo=path)
    assert plan_of(topo=save(path, case(TOPOLOGY.replace(" 100\n", f" {speed}\n")), **habit)) == clean


@settings(deadline=None, max_examples=150)
@given(st.data())
def test_a_damaged_scenario_loads_or_is_refused_by_name(folder, data):
    words = SCENARIO.replace("; ", " \n ").split(" ")
    strays = [
        "",
        "-1",
        "0",
        "1e99",
        "nan",
        "true",
        "[]",
        "[1]",
        "{}",
        '""',
        "1979-05-27",
        "[workload]",
        "[[job]]",
    ]
    for _ in range(data.draw(st.integers(1, 2))):
        place = data.draw(st.sampled_from([at for at, word in enumerate(words) if word not in "\n="]))
        words[place] = data.draw(st.sampled_from(strays) | st.sampled_from(words))
    (path := folder / "s.toml").write_text(" ".join(words))
    try:
        assert plan_of(path=path).flows
    except InputError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("seed", "sead", 1, "did you mean seed?"),
        ("[fabric]", "[ Fabric ] # a = 1", 2, "did you mean fabric?"),
        ("leaves = 2", '"leaves"\t= 3', 4, "divisor of 4"),
        ("wqes", "wqs", 7, "did you mean nic.config.wqes?"),
        ("config = { wqes = 64 }", "config.wqes = 65", 7, "power of two"),
        ("dst = 2", "dst = 2; bytes = '2 M'", 13, "flow.1.bytes"),
        ("[[fault]]", "[[faults]]", 13, "did you mean fault?"),
    ],
)
def test_a_bad_key_is_found_on_its_line(folder, old, new, line, cause):
    message = refusal(path=write(folder / "s.toml", SCENARIO.replace(old, new)))
    assert message.startswith(f"{folder / 's.toml'}, line {line}: ") and cause in message


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("f.cm", "Conections 2", "did you mean Connections"),
        ("f.cm", "Nodes=4", "did you mean Nodes, a space"),
        ("f.cm", "0->1 start 0 size 1 size 2", "size is given twice"),
        ("f.cm", "Connections 1000001", "to 1000000"),
        ("f.topo", "Podsze 8", "did you mean Podsize"),
        ("f.topo", "Tier0", "did you mean Tier,"),
        ("f.topo", "Switch_Latency_ns 500", "move it below"),
    ],
)
def test_a_slip_in_an_htsim_file_does_not_pass_for_a_title(folder, name, line, cause):
    option, rest = ("path", "Nodes 4; 0->1 start 0 size 1") if name == "f.cm" else ("topo", TOPOLOGY)
    assert plan_of(**{option: write(folder / name, f"Experiment 3; {rest}")}).flows
    message = refusal(**{option: write(folder / name, f"Experiment 3; {line}; {rest}")})
    assert message.startswith(f"{folder / name}, line 2: ") and cause in message
