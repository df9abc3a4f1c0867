"""ns-3's lists of links and of flows."""

import json
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrcnic.cli.fabric import describe
from mrcnic.errors import InputError
from mrcnic.scenario import ideal_us
from mrcnic.scenario.paths import Paths
from tests.sim.scenario.helpers import ROOT, plan_of, refusal, write

FLOWS = "2; 0 3 3 100 60000 0.00001; 1 3 3 100 90000 0.00002"
LINKS = "5 1 4; 4; 0 4 50Gbps 500ns 0; 1 4 50Gbps 500ns 0; 2 4 50Gbps 500ns 0; 3 4 25Gbps 500ns 0"
QUICKLY = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def files(folder, flows=FLOWS, links=LINKS):
    return {"path": write(folder / "flows.txt", flows), "topo": links and write(folder / "links.txt", links)}


def test_both_lists_are_read_as_ns3_reads_them(tmp_path):
    plan = plan_of(**files(tmp_path))
    assert [(f.src, f.dst, f.bytes, f.start_ns) for f in plan.flows] == [
        (0, 3, 60000, 1e4),
        (1, 3, 90000, 2e4),
    ]
    links = [(link.a.node, link.gbps, link.delay_ns) for link in plan.network.links]
    assert links == [(0, 50, 500), (1, 50, 500), (2, 50, 500), (3, 25, 500)]
    assert [switch.name for switch in plan.network.switches] == ["switch4"] and not plan.notes
    assert 10 + 150_000 * 8 / 25e3 < ideal_us(plan) < 63


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("25Gbps", "25000Mbps"),
        ("25Gbps", "25 Gb/s"),
        ("25Gbps", "3.125GBps"),
        ("25Gbps 500ns 0", "2.5e10bps 0.0005ms"),
        ("3 4 25", "4\t3  25"),
        ("5 1 4", "A star; 5 1 4 # nodes"),
        ("25Gbps 500ns 0", "25Gbps 500ns 0.000000; ; First line: total node #, switch node #; ..."),
        (" 100 ", " "),
        ("0.00001", "1e-05"),
    ],
)
def test_other_spellings_give_the_same_plan(tmp_path, old, new):
    assert old in FLOWS + LINKS
    plain = plan_of(**files(tmp_path))
    assert plan_of(**files(tmp_path, FLOWS.replace(old, new), LINKS.replace(old, new))) == plain


def test_lines_beyond_the_counts_are_ignored_and_the_user_is_told(tmp_path):
    plan = plan_of(**files(tmp_path, FLOWS + "; 2 3 3 100 1 0", LINKS + "; 4 5 1Gbps 1ns 0; 4 6 1Gbps 1ns 0"))
    assert (len(plan.flows), len(plan.network.links)) == (2, 4)
    assert "1 more from line 4 on" in plan.notes[0] and "2 more from line 7 on" in plan.notes[1]


def test_an_error_rate_is_a_loss_after_the_scenarios_faults(tmp_path):
    lossy = files(tmp_path, links=LINKS.replace("25Gbps 500ns 0", "25Gbps 500ns 0.01"))
    down, loss = plan_of('fault=[{kind="down", at="host1-switch4"}]', **lossy).network.faults
    assert (down.links, loss.kind, loss.links, loss.rate) == ((1,), "loss", (3,), 0.01)


def test_keys_replace_the_files_rates_and_delays(tmp_path):
    network = plan_of("fabric.link_gbps=40", "fabric.link_delay_ns=7", **files(tmp_path)).network
    assert {(link.gbps, link.delay_ns) for link in network.links} == {(40, 7)}


def test_each_list_works_without_the_other(tmp_path):
    assert plan_of(**files(tmp_path, links=None)).network.hosts == 4
    assert plan_of("fabric.hosts=16", **files(tmp_path, links=None)).network.hosts == 16
    assert len(plan_of(topo=files(tmp_path)["topo"]).flows) == 4
    counts = json.loads(describe(str(ROOT / "examples/ring-links.txt"), [], as_json=True))["simulated"]
    assert (counts["gpus"], counts["switches"], counts["hops"]) == (8, 4, 3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("5 1 4", "5 1 5", "line 1: says 5 links, but there are 4"),
        ("5 1 4", "5 2 4", "line 3: line 1 says 2 switches"),
        ("3 4 25Gbps", "3 5 25Gbps", "line 6: a node must be a whole number from 0 to 4"),
        ("3 4 25Gbps", "3 2 25Gbps", "line 6: joins the hosts 3 and 2"),
        ("3 4 25Gbps", "4 4 25Gbps", "line 6: joins node 4 to itself"),
        ("3 4 25Gbps", "2 4 25Gbps", "host 0 has 1 link(s) and host 2 has 2"),
        ("25Gbps", "25", "line 6: the rate must be from 0.1Gbps to 1600Gbps, with a unit"),
        ("25Gbps 500ns", "25Gbps 500", "line 6: the delay must be"),
        ("5 1 4; 4; 0 4", "6 2 4; 4 5; 0 5", "no path through switches leads from switch5 to host 1"),
        ("2; 0 3", "3; 0 3", "line 1: says 3 flows, but there are 2"),
        ("1 3 3 100", "4 3 3 100", "line 3: there is no host 4"),
        ("1 3 3 100", "1 3 3", "line 3: has 5 columns, and the flows above it 6"),
        ("100 60000 0.00001", "1000 2.0 9.5", "line 2: this is the older form of ns3-rdma"),
        ("2; 0 3", "0 3", "line 1: a list of flows begins with their number"),
        (FLOWS, "", "flows.txt: the file is empty"),
        (LINKS, " ", "links.txt: no fabric in it"),
        ("0.00002", "20", "line 3: the start, in seconds, must be"),
    ],
)
def test_a_bad_list_is_refused_by_its_cause(tmp_path, old, new, message):
    assert message in refusal(**files(tmp_path, FLOWS.replace(old, new), LINKS.replace(old, new)))


def test_what_the_switch_cannot_route_is_refused_by_name(tmp_path):
    star = "; ".join(["130 1 129; 129", *(f"{host} 129 1Gbps 1ns" for host in range(129))])
    assert "switch 129 has 129 links, and the limit is 128" in refusal(**files(tmp_path, links=star))
    assert "srv6 needs the tiers of a Clos fabric" in refusal("fabric.routing=srv6", **files(tmp_path))
    assert "pass it with --topo" in refusal(path=files(tmp_path)["topo"])


def test_hosts_keep_their_numbers_where_a_switch_comes_first(tmp_path):
    links = "5 1 3; 0; 0 1 100Gbps 1us 0; 0 2 100Gbps 1us 0; 0 3 100Gbps 1us 0"
    assert plan_of(**files(tmp_path, "1; 1 3 3 5 0", links)).network.present_hosts == (1, 2, 3)
    assert "line 2: node 0 is a switch" in refusal(**files(tmp_path, FLOWS, links))


@st.composite
def graphs(draw):
    """Switches in a tree with more cables, and hosts on any of them, with the numbers shuffled."""
    switches, hosts = draw(st.integers(1, 6)), draw(st.integers(2, 5))
    any_switch = st.integers(0, switches - 1)
    cables = [(node, draw(st.integers(0, node - 1))) for node in range(1, switches)]
    cables += [(a, b) for a, b in draw(st.lists(st.tuples(any_switch, any_switch), max_size=6)) if a != b]
    cables += [(switches + host, draw(any_switch)) for host in range(hosts)]
    names = draw(st.permutations(range(switches + hosts)))
    return (
        names[:switches],
        names[switches:],
        [(names[a], names[b]) for a, b in draw(st.permutations(cables))],
    )


@QUICKLY
@given(graph=graphs())
def test_any_graph_is_routed_by_all_its_shortest_paths(tmp_path_factory, graph):
    switches, hosts, cables = graph
    nodes = len(switches) + len(hosts)
    lines = [f"{nodes} {len(switches)} {len(cables)}", " ".join(map(str, switches))]
    links = write(
        tmp_path_factory.mktemp("ns3") / "links", "; ".join(lines + [f"{a} {b} 9Gbps 1us" for a, b in cables])
    )
    network = plan_of(topo=links).network
    peers = {
        (a.node, a.port): b.node for link in network.links for a, b in ((link.a, link.b), (link.b, link.a))
    }

    def routed(node, dst):
        ports = [0] if node < network.hosts else network.switches[node - network.hosts].routes[dst]
        return 1 if node == dst else sum(routed(peers[node, port], dst) for port in ports)

    longest = 0
    for src, dst in permutations(hosts, 2):
        walks, hops = [src], 0
        while dst not in walks:
            walks, hops = [a + b - at for at in walks for a, b in cables if at in (a, b)], hops + 1
        assert (routed(src, dst), len(Paths(network).between(src, dst))) == (walks.count(dst), hops)
        longest = max(longest, hops)
    assert len(Paths(network).longest()) == longest


@settings(QUICKLY, max_examples=100)
@given(data=st.data())
def test_damaged_lists_load_or_are_refused(tmp_path_factory, data):
    words = f"{FLOWS} | {LINKS}".split(" ")
    place = data.draw(st.sampled_from([at for at, word in enumerate(words) if word != "|"]))
    words[place] = data.draw(
        st.sampled_from(["", "0", "-1", "1e999", "9" * 5000, "\N{SUPERSCRIPT TWO}", "x", "4;", "1 1"])
    )
    try:
        assert ideal_us(plan_of(**files(tmp_path_factory.mktemp("ns3"), *" ".join(words).split(" | ")))) > 0
    except InputError as error:
        assert "\n" not in str(error) and len(str(error)) < 500
