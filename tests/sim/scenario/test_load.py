import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrcnic.errors import InputError
from mrcnic.scenario import ideal_us, load_plan
from mrcnic.scenario.schema import all_keys
from mrcnic_hw.abi.window import WindowSettings
from tests.sim.scenario.helpers import DEFAULTS, ROOT, plan_of, refusal, write

MANUAL = (ROOT / "docs/reference/scenarios.md").read_text(encoding="utf-8")
WORKLOADS = (ROOT / "docs/reference/workloads.md").read_text(encoding="utf-8")
SETTINGS = (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8")
DOCUMENTED = dict(
    re.findall(r"^\| `([a-z_.]+)` \| ([^|]*?) ?\|", MANUAL.partition("## htsim")[0], re.MULTILINE)
    + re.findall(r"^\| `((?:workload|job)\.[a-z_]+)` \| ([^|]*?) \|", WORKLOADS, re.MULTILINE)
    + re.findall(r"^\| `\w+` \| `([a-z_.]+)` \| ([^|]*?) \|", SETTINGS, re.MULTILINE)
)
FAULT_CONTEXTS = {"fault.max_delay_ns": "reorder", "fault.period_us": "flap", "fault.ber": "bit-errors"}
KIND_CONTEXTS = {
    **{
        key: ["workload.kind=all-gather", "fabric.hosts=4"]
        for key in ("iterations", "compute_us", "chunk_bytes")
    },
    **{key: ["workload.kind=poisson"] for key in ("load", "duration_us")},
    "cdf_unit_bytes": ["workload.kind=poisson", f"workload.cdf_file={ROOT / 'examples/mixed-sizes.cdf'}"],
}


def settable(key):
    return re.sub(r"^(flow|fault|job|class|rule)\.", r"\1.0.", key)


def test_the_manual_lists_every_key():
    inherited = [key.replace("nscc", "rccc") for key in DOCUMENTED if key.startswith("nscc.")]
    inherited += WindowSettings.scenario_keys("telemetry")
    assert sorted([*DOCUMENTED, *inherited]) == sorted(
        key for key in all_keys() if key == "job.name" or not key.startswith("job.")
    )


@pytest.mark.parametrize(
    "key", [key for key, default in DOCUMENTED.items() if re.fullmatch("`[^`]*`", default)]
)
def test_the_manuals_defaults_are_the_real_ones(key):
    context = {
        "flow": ["flow=[{}]"],
        "cbfc": ["fabric.cbfc=true"],
        "llr": ["fabric.llr=true"],
        "class": ["class=[{}]"],
        "rule": ["rule=[{}]"],
        "fault": [f"fault.0.kind={FAULT_CONTEXTS.get(key, 'loss')}"],
        "workload": KIND_CONTEXTS.get(key.partition(".")[2], []),
    }.get(key.partition(".")[0], [])
    assert plan_of(*context, f"{settable(key)}={DOCUMENTED[key].strip('`')}") == plan_of(*context)


def test_the_manuals_scenario_and_the_examples_load(tmp_path):
    (tmp_path / "manual.toml").write_text(MANUAL.partition("```toml\n")[2].partition("```")[0])
    paths = [tmp_path / "manual.toml", *(ROOT / "examples").glob("*.toml")]
    assert len(paths) >= 3 and all(ideal_us(load_plan(path)) > 0 for path in paths)


def test_the_demonstration_overfills_a_queue_and_loses_frames():
    plan = load_plan(None)
    first_windows = sum(min(flow.bytes, plan.nscc.max_cwnd_bytes) for flow in plan.flows[1:])
    assert len({flow.dst for flow in plan.flows}) == 1
    assert first_windows > 2 * plan.switches[0].ports[0].data_queue_bytes
    assert plan.network.faults[0].rate > 0


def test_paths_in_a_file_are_relative_to_it_and_on_the_command_line_are_not(tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    write(tmp_path / "inner/a.cm", "Nodes 2; 0->1 start 0 size 1")
    write(tmp_path / "a.cm", "Nodes 2; 0->1 start 0 size 2")
    scenario = write(tmp_path / "inner/s.toml", '[workload]; file = "a.cm"')
    monkeypatch.chdir(tmp_path)
    assert plan_of(path=scenario).flows[0].bytes == 1
    assert plan_of("workload.file=a.cm", path=scenario).flows[0].bytes == 2
    assert len(plan_of("workload.kind=permutation", path=scenario).flows) == 16


def test_a_file_as_typed_on_windows(tmp_path):
    text = '[nic]\r\ncc = "None"\r\npmtu = "1 KiB"\r\n[workload]\r\nkind = "All_To_All"\r\nbytes = 2e3\r\n'
    (tmp_path / "s.toml").write_bytes(text.encode("utf-8-sig"))
    clean = plan_of("nic.cc=none", "nic.pmtu=1024", "workload.kind=all-to-all", "workload.bytes=2 KB")
    assert load_plan(tmp_path / "s.toml") == replace(clean, name="s")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format = 2; [future]", "format: 2 is newer"),
        ("[fabric]; leafs = 2", "fabric.leafs: unknown key; did you mean fabric.leaves?"),
        ("[Fabric]", "did you mean fabric?"),
        ("trim = false", "did you mean fabric.trim?"),
        ("[[faults]]", "did you mean fault?"),
        ("[[flow]]; [[flow]]; start = 1", "flow.1.start: unknown key; did you mean flow.start_us?"),
        ("[flow]; src = 1", "write [[flow]]"),
        ("[[fabric]]", "write [fabric] once"),
        ("seed = 1; bytes = 2 MB", "line 2"),
        ("Nodes 4; Tiers 2", "--topo"),
        ("[[flow]]; dst = 16", "flow.0: there is no host 16"),
        ("[[flow]]; [workload]; bytes = 1", "workload.bytes: has no effect"),
        ("[[flow]]; bytes = 1e9; message_bytes = 1", "10,000,000 writes"),
        ('[fabric]; hosts = 1024; [workload]; kind = "all-to-all"', "the limit is 1,000,000"),
    ],
)
def test_refusals_name_the_file(tmp_path, text, cause):
    message = refusal(path=write(tmp_path / "s.toml", text))
    assert message.startswith(str(tmp_path / "s.toml")) and cause in message


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("fabric.trim", "KEY=VALUE"),
        ("fabric.trim=maybe", "true or false"),
        ("fabric.hosts=true", "must be a number"),
        ("fabric.hosts=2.5", "whole number"),
        ("fabric.hosts=9000", "at most 8192"),
        ("fabric.link_gbps=nan", "fabric.link_gbps: must be"),
        ("fabric.leaves=5", "divisor of 16"),
        ("fabric.leaves=0", "direct cable"),
        ("fabric.leaves=2 fabric.spines=0", "unconnected"),
        ("fabric.cores=4", "cores join pods"),
        ("fabric.pods=2 fabric.cores=3", "multiple of the 2 spines"),
        ("fabric.hosts=256 fabric.leaves=1", "the limit is 128"),
        ("fabric.preset=hpn8", "did you mean hpn7?"),
        ("nic.transport=uc", "is not known"),
        ("nic.cc=dcqcn", "dcqcn is for RC"),
        ("workload.kind=ring-allreduce", "did you mean ring-all-reduce?"),
        ("fabric.queue_bytes=4KiB", "two packets"),
        ("fabric.ecn_min_bytes=2 fabric.ecn_max_bytes=1", "at most fabric.ecn_max_bytes"),
        ("nic.balancer=skp", "did you mean skip?"),
        ("nic.pmtu=1500", "256 or 512"),
        ("nic.mpr=200", "multiple of 128"),
        ("nic.evs=48", "such as 64"),
        ("nic.probe_delay_ns=1e6", "below the timeout"),
        ("nic.config.qps=4 workload.kind=incast", "15 QPs of host 0"),
        ("nic.config.data_bits=48", "power of two"),
        ("nic.config.ports=2", "fabric.planes"),
        ("nscc.max_cwnd_bytes=1KB", "one packet"),
        ("nscc.fi_bytes=1MB", "nscc.fi_bytes: must be 0 to"),
        ("workload.senders=3", "the kind is permutation"),
        ("workload.kind=incast workload.senders=16", "only 15"),
        ("fault.rate=1", "fault.0.rate"),
        ("fault.0.rate=5", "at most 1"),
        ("fault.0.at=spine4", "spine0 to spine3"),
        ("fault.0.at=host0-leaf1", "such as host0-leaf0"),
        ("fault.0.plane=1", "no plane 1"),
        ("fault.0.from_us=5 fault.0.until_us=5", "later than from_us"),
        ("fault.0.gbps=5", "no effect on a loss fault"),
        ("fault.0.kind=slow fault.0.gbps=200", "link's own 100"),
        ("seed=1 seed.x=1", "not a table"),
    ],
)
def test_refusals_name_the_option(keys, cause):
    message = refusal(*keys.split())
    assert message.startswith("--set ") and cause in message


VALUES = [
    "0",
    "1",
    "2",
    "3",
    "8",
    "128",
    "4096",
    "1e5",
    "0.5",
    "-1",
    "inf",
    "nan",
    "1e300",
    "9" * 400,
    "true",
    "[]",
    "{}",
]


@settings(deadline=None, max_examples=400)
@given(
    st.dictionaries(st.sampled_from(all_keys()), st.sampled_from(VALUES) | st.text(max_size=4), max_size=3)
)
def test_any_settings_give_a_plan_or_a_refusal(values):
    try:
        plan = load_plan(DEFAULTS, overrides=[f"{settable(key)}={value}" for key, value in values.items()])
    except InputError as error:
        assert error.exit_status == 2
    else:
        assert ideal_us(plan) > 0 and (plan.qp.options.probe_delay_ns or 0) < 1024 << plan.qp.options.timeout


def test_no_key_overflows_on_a_huge_number():
    for key in set(all_keys()) - {"job.name", "class.name"}:
        assert refusal(f"{settable(key)}='1e999'")


@pytest.mark.parametrize(
    ("overrides", "table", "keys"),
    [
        ([], "workload", "kind start_us bytes message_bytes immediate"),
        (["flow=[{}]"], "workload", ""),
        ([f"workload.file={ROOT}/examples/gather-scatter.cm"], "workload", "file message_bytes immediate"),
        (["job.0.kind=all-gather"], "job.0", "kind start_us bytes iterations compute_us chunk_bytes"),
        (
            ['job=[{kind="poisson", sizes=[[1e6, 1]]}]'],
            "job.0",
            "kind start_us message_bytes immediate load duration_us sizes",
        ),
        (["fault.0.kind=down"], "fault.0", "kind at from_us until_us"),
        (["fault.0.kind=bit-errors"], "fault.0", "kind at from_us until_us ber"),
    ],
)
def test_the_settings_have_no_default_that_the_run_does_not_use(overrides, table, keys):
    places = (key.rpartition(".") for key in plan_of(*overrides).settings)
    assert {name for place, _, name in places if place == table} == set(keys.split())


def test_the_settings_have_no_default_that_a_topology_replaces():
    settings = plan_of("fabric.link_delay_ns=5", topo=ROOT / "examples/oversubscribed.topo").settings
    assert "fabric.link_gbps" not in settings and settings["fabric.link_delay_ns"] == 5


def test_the_settings_name_the_congestion_control_that_all_flows_have():
    cases = ([], ["nic.transport=rc"], ["nic.cc=none"], ['flow=[{}, {transport="rc"}]'])
    assert [plan_of(*case).settings.get("nic.cc") for case in cases] == ["nscc", "dcqcn", "none", None]


def test_the_settings_give_a_list_as_a_list():
    keys = ["workload.kind=poisson", "workload.hosts=0-2", "workload.sizes=[[64, 1], [4096, 3]]"]
    settings = plan_of(*keys, "fabric.planes=2", "nic.denied_ports=[1]").settings
    assert settings["workload.hosts"] == [0, 1, 2] and settings["nic.denied_ports"] == [1]
    assert settings["workload.sizes"] == [[64, 1], [4096, 3]]


def test_a_list_of_the_wrong_shape_is_told_its_own_form():
    assert "such as [0, 2], not '0,1'" in refusal("nic.denied_ports=0,1")
    assert "write [[flow]] above" in refusal("flow=[1]")
