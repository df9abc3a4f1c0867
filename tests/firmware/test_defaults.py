"""What the driver makes of what it is told of its fabric."""

import math
from dataclasses import asdict, replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mrcnic.scenario.limits import MAX_DELAY_NS, MAX_GBPS, MIN_GBPS
from mrcnic_firmware import Congestion, Fabric, Nic, QpOptions
from mrcnic_firmware.defaults import path_of, with_defaults
from mrcnic_firmware.options import own_context
from mrcnic_hw.abi.commands import QP_CONTEXT, TICK_NS, Balancer, Op
from mrcnic_hw.abi.config import MAX_PORTS, PROFILES, NicConfig
from mrcnic_hw.abi.controllers import CC_PROFILE
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.transports import TRANSPORTS

from .test_nic import Recorder, context_for

SIZES = asdict(PROFILES["100g"])
TOLD = Fabric(link_gbps=100, planes=1, base_rtt_ns=12_000, trims=True)
LONGEST_RTT_NS = 12 * (2 * MAX_DELAY_NS + 4300 * 8 / MIN_GBPS)
"""Six links each way, each with the longest delay, the slowest switch and the slowest rate."""


def filled(fabric=TOLD, **options):
    return with_defaults(QpOptions(**options), SIZES, fabric)


def open_nic(device, **given):
    return Nic(device, mac=1, ipv4="10.0.0.1", ipv6="fd00::1", **given)


def test_a_bare_qp_has_nscc_probes_path_health_and_recycling_and_learns_its_round_trip():
    device = Recorder()
    context = context_for(open_nic(device), device)
    *_, profile = [CC_PROFILE.unpack(each) for op, _, each, _ in device.commands if op == Op.SET_CC_PROFILE]
    assert profile["enabled"] and profile["learn_rtt"] and profile["min_cwnd"] < profile["packet_bytes"]
    assert context["learn_probe"] and context["learn_reorder"] and context["path_probe_ticks"]
    assert context["balancer"] == Balancer.RECYCLE
    assert 1024 << context["timeout"] >= 1e6, "of an unknown fabric only a long timeout is safe"


def test_a_nic_gives_its_qps_and_its_backlog_the_defaults_of_its_fabric():
    device, fabric = Recorder(), Fabric(link_gbps=1, base_rtt_ns=128_000, memory_latency_ns=8000)
    context = context_for(open_nic(device, fabric=fabric), device)
    assert (context["rtt_ticks"], context["path_probe_ticks"]) == (1000, 3000)
    assert NIC_REGISTERS["backlog"].unpack(device.value("backlog"))["bytes"] == 1000 + 4 * 1024


def test_qps_without_a_congestion_profile_share_one_whatever_else_they_choose():
    device = Recorder()
    nic = open_nic(device)
    cq, before = nic.create_cq(1024), [op for op, *_ in device.commands].count(Op.SET_CC_PROFILE)
    for pmtu, sack_bytes in zip([256, 512, 1024, 256, 512], range(1000, 6000, 1000), strict=True):
        nic.create_qp(cq, QpOptions(pmtu=pmtu, sack_bytes=sack_bytes))
    assert [op for op, *_ in device.commands].count(Op.SET_CC_PROFILE) == before + 1


def test_what_is_given_stays_even_if_it_is_zero():
    chosen = {"timeout": 0, "probe_delay_ns": 0, "path_probe_ns": 0, "reorder_window_ns": 0, "immediates": 0}
    options = filled(**chosen, congestion=(fixed := Congestion(max_cwnd_bytes=8192)))
    assert chosen.items() <= asdict(options).items() and options.congestion is fixed
    context = own_context(options, SIZES)
    assert not any(context[name] for name in ("learn_probe", "learn_reorder", "probe_ticks", "reorder_ticks"))


def test_options_that_have_their_defaults_keep_them_on_any_fabric():
    assert with_defaults(filled(), SIZES, Fabric()) == filled()


def test_a_round_trip_that_is_told_is_not_learnt_and_bounds_the_window():
    nscc, bdp_bytes = filled().congestion, 150_000
    assert not nscc.learn_rtt and (nscc.base_rtt_ns, nscc.target_ns) == (12_000, 9000)
    assert bdp_bytes <= nscc.initial_cwnd_bytes <= nscc.max_cwnd_bytes <= 2 * bdp_bytes
    assert filled(replace(TOLD, planes=4)).congestion.max_cwnd_bytes == 4 * nscc.max_cwnd_bytes


def test_without_trimming_delay_sets_off_quick_adapt_and_the_timeout_is_longer():
    trimming, dropping = filled(), filled(replace(TOLD, trims=False))
    assert dropping.congestion.qa_threshold_ns < trimming.congestion.qa_threshold_ns == math.inf
    assert trimming.timeout < dropping.timeout < filled(transport="rc").timeout


def test_gains_that_are_decided_stay_and_the_rest_follow_them():
    decided = {"target_ns": 2000, "max_cwnd_bytes": 9000}
    nscc = Congestion.derived(path_of(QpOptions(), SIZES, replace(TOLD, trims=False)), **decided)
    assert decided.items() <= asdict(nscc).items()
    assert (nscc.qa_threshold_ns, nscc.initial_cwnd_bytes) == (8000, 9000)


def test_a_fixed_window_on_an_unknown_fabric_is_not_the_largest_that_the_register_holds():
    nscc = Congestion.derived(path_of(QpOptions(), SIZES, Fabric()), enabled=False)
    assert 100_000 < nscc.first_cwnd_bytes < 400_000


@pytest.mark.parametrize("name", ["link_gbps", "planes", "base_rtt_ns", "memory_latency_ns"])
@pytest.mark.parametrize("value", [-1, math.nan, math.inf])
def test_an_impossible_fabric_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=f"^{name} must"):
        Fabric(**{name: value})


def spread(lowest, highest):
    """Evenly over the orders of magnitude, with both ends."""
    inside = st.floats(math.log(lowest), math.log(highest)).map(math.exp)
    return st.sampled_from([lowest, highest]) | inside


FABRICS = st.builds(
    Fabric,
    link_gbps=st.none() | spread(MIN_GBPS, MAX_GBPS),
    planes=st.none() | st.integers(1, MAX_PORTS),
    base_rtt_ns=st.none() | spread(1, LONGEST_RTT_NS),
    trims=st.none() | st.booleans(),
    memory_latency_ns=st.just(0) | spread(1, MAX_DELAY_NS),
)
NICS = st.builds(
    NicConfig,
    roce=st.just(1),
    ports=st.integers(1, MAX_PORTS),
    data_bits=st.sampled_from([32, 64, 128, 256, 512]),
)
OPTIONS = st.builds(
    QpOptions,
    pmtu=st.sampled_from([None, 256, 1024, 4096]),
    sack_bytes=st.sampled_from(
        [0, 2048, QpOptions.sack_bytes, (1 << QP_CONTEXT.fields["sack_bytes"].bits) - 1]
    ),
    transport=st.sampled_from(list(TRANSPORTS)),
)


@settings(max_examples=300)
@given(FABRICS, NICS, OPTIONS, st.booleans())
@example(Fabric(link_gbps=1600, memory_latency_ns=100_000), PROFILES["100g"], QpOptions(), False)
def test_any_fabric_of_a_scenario_gives_settings_that_fit_the_registers(fabric, config, options, enabled):
    sizes = asdict(config)
    nscc = Congestion.derived(path_of(options, sizes, fabric), enabled=enabled)
    options = with_defaults(replace(options, congestion=nscc), sizes, fabric)
    NIC_REGISTERS["backlog"].pack(bytes=path_of(options, sizes, fabric).backlog_bytes)
    context, profile = own_context(options, sizes), options.congestion.fields()
    QP_CONTEXT.pack(**context)
    CC_PROFILE.pack(**profile)
    assert profile["min_cwnd"] < profile["packet_bytes"] <= profile["max_cwnd"]
    assert context["path_probe_ticks"] and 1024 << context["timeout"] > 4 * TICK_NS * context["rtt_ticks"]
