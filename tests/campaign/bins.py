"""Functional coverage: everything that a campaign must see the RTL do."""

from itertools import chain, groupby, permutations

from mrcnic.network import FaultKind
from mrcnic_firmware import Status
from mrcnic_firmware.controller import Routing
from mrcnic_hw.abi.cbfc import CBFC_COUNTERS
from mrcnic_hw.abi.classes import class_counters
from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.congestion import SIGNALS
from mrcnic_hw.abi.llr import LLR_COUNTERS
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.options import BALANCERS
from mrcnic_hw.abi.rings import Event
from mrcnic_hw.abi.switch import SWITCH_COUNTERS
from mrcnic_hw.abi.uet import UET_BLOCK
from mrcnic_model.wire import NackReason, Opcode, RcOpcode

from .states import PATHS_BINS, REQUESTER_BINS

_EV_STATES = ("GOOD", "SKIP", "ASSUMED_BAD", "DENIED")
_SYNDROMES = (0x1F, 0x61, 0x62, 0x63)

_OF_SWITCH_OPTIONS = {
    "tests/hw/switch/test_csig.py::equals_the_model_under_any_frames_and_tags": [
        "csig_frames",
        "csig_written",
    ],
    "tests/hw/switch/test_rules.py::equals_the_model_under_random_rules": ["dropped_by_rule", "rule0_hits"],
    "tests/hw/switch/test_arn.py::equals_the_model_while_notices_carrier_and_routes_change": [
        "arn_frames_in",
        "arn_frames_out",
    ],
    "tests/hw/switch/test_scheduled.py::equals_the_model_under_any_frames": [
        "requests_out",
        "requests_repeated",
        "grants_out",
        "containers_out",
        "slots_expired",
        "dropped_late",
    ],
}
"""Counters that no bench of the quick campaign has, by the test that moves them."""

_GROUPS = {
    "opcode": [*Opcode.__members__, *(f"RC {name}" for name in RcOpcode.__members__), "PFC"],
    "header": ["IPv4", "IPv6", "SRv6", "SRH", "VLAN", "CSIG"],
    "NACK": NackReason.__members__,
    "syndrome": [
        *(f"MRC {syndrome:#x}" for syndrome in _SYNDROMES),
        *(f"RC {syndrome:#x}" for syndrome in (*_SYNDROMES, 0x21, 0x60)),
    ],
    "EV": [f"{before} to {after}" for before, after in permutations(_EV_STATES, 2)],
    "NSCC": [
        *(f"signal {kind.name}" for kind in SIGNALS["window"].always),
        *(f"{mark} {side} target" for mark in ("unmarked", "marked") for side in ("below", "above")),
        *(f"{kind} increase" for kind in ("fast", "proportional", "periodic")),
        *("decrease", "quick adapt by trim", "quick adapt by delay", "ignored", "penalty", "restore"),
        *("invalid sample", "lower base RTT", "at the least window", "at the largest window"),
        *("cut below a packet", "paced increase", "paced decrease"),
        *("far below a packet", "flooded", "learnt longer RTT", "learnt target"),
    ],
    "requester": REQUESTER_BINS,
    "paths": PATHS_BINS,
    "defaults": ["told the fabric", "untold"],
    "status": Status.__members__,
    "event": [event.name for event in Event if event],
    "command": Op.__members__,
    "NIC counter": NIC_REGISTERS.counters,
    "switch counter": [
        *SWITCH_COUNTERS,
        *class_counters(2),
        *LLR_COUNTERS,
        *CBFC_COUNTERS,
        *chain(*_OF_SWITCH_OPTIONS.values()),
    ],
    "wrap": [
        *("PSN", "RC PSN", "MSN and send ring", "24-bit MSN", "RQMSN and receive ring"),
        *("16-bit time", "32-bit time", "CQ index", "rcvd_bytes"),
    ],
    "fault": [*(kind.value for kind in FaultKind), "memory stall"],
    "routing": [routing.value for routing in Routing],
    "balancer": BALANCERS,
    "width": ["32", "64", "128", "256", "512"],
}
BINS = [(group, name) for group, names in _GROUPS.items() for name in names]

DIRECTED = {
    (
        "wrap",
        "CQ index",
    ): "tests/hw/host/test_completions.py::measures_room_across_the_wrap_and_starts_afresh",
    ("wrap", "rcvd_bytes"): "tests/conformance/test_windows.py::test_rcvd_bytes_is_followed_across_its_wrap",
    ("NIC counter", "tx_discarded"): "tests/conformance/test_dead_ports.py::"
    "test_a_transfer_ends_on_the_other_port_and_the_dead_one_can_come_back",
    ("NIC counter", "rx_mac_errors"): "tests/conformance/test_mac_errors.py::"
    "test_a_bad_write_places_nothing_and_draws_no_reply",
    ("NIC counter", "contexts_abandoned"): "tests/robustness/test_uet.py::"
    "test_a_full_pool_refuses_until_a_silent_context_is_abandoned",
    ("NIC counter", "pass_sent"): "tests/hw/link/test_passthrough.py::merges_whole_frames",
    ("NIC counter", "pass_too_long"): "tests/hw/link/test_passthrough.py::merges_whole_frames",
}
"""No campaign reaches these, and that test does."""

DIRECTED_IF_QUICK = {
    each: test
    for test, bins in {
        "tests/campaign/test_uet.py::test_the_rtl_keeps_every_promise_and_moves_every_counter": [
            ("NIC counter", name) for name in UET_BLOCK.counters
        ],
        "tests/hw/link/test_cbfc.py::test_credits": [
            (device, name) for device in ("NIC counter", "switch counter") for name in CBFC_COUNTERS
        ],
        "tests/hw/link/test_llr.py::test_retry": [
            (device, name) for device in ("NIC counter", "switch counter") for name in LLR_COUNTERS
        ],
        "tests/sim/run/test_telemetry.py::test_each_sack_echoes_the_tag_of_the_write_that_drew_it": [
            ("header", "CSIG")
        ],
        "tests/robustness/test_vlans.py::test_a_nic_tags_its_frames_and_takes_only_those_of_its_vlan": [
            ("header", "VLAN")
        ],
        "tests/robustness/test_passthrough.py::"
        "test_an_unconnected_pass_through_fills_and_then_counts_its_drops": [
            ("NIC counter", "pass_received"),
            ("NIC counter", "pass_overflows"),
        ],
        "tests/robustness/test_floods.py::"
        "test_a_flood_whose_answers_outgrow_the_ports_costs_a_transfer_no_packet": [
            ("NIC counter", "replies_dropped")
        ],
        "tests/conformance/test_windows.py::"
        "test_a_lowered_mpr_is_advertised_and_a_packet_beyond_it_draws_no_bitmap": [
            ("NACK", "NO_BITMAP"),
            ("NIC counter", "rx_no_bitmap"),
        ],
        "tests/conformance/test_mac_errors.py::test_a_switch_lets_no_bad_frame_out": [
            ("switch counter", "mac_errors")
        ],
        "tests/hw/engine/test_segmenter.py::cancels_a_resend_whose_slot_has_been_given_away": [
            ("NIC counter", "resends_cancelled")
        ],
        "tests/conformance/test_pacing.py::test_a_lone_packet_that_keeps_being_trimmed_yields_to_a_new_one": [
            ("requester", "resend yields")
        ],
        "tests/conformance/test_round_trips.py::test_a_lost_transport_ack_is_drawn_in_round_trips": [
            ("requester", "ACK request after probes")
        ],
    }.items()
    for each in bins
} | {("switch counter", name): test for test, names in _OF_SWITCH_OPTIONS.items() for name in names}
"""The long campaign must reach these. The quick one lacks the build, or the time to be sure of them."""


def missed(counts, *, quick):
    """The bins that fail a campaign."""
    excused = DIRECTED | (DIRECTED_IF_QUICK if quick else {})
    wanted = [each for each in BINS if each not in excused and not (quick and each[0] == "width")]
    return [each for each in wanted if not counts[each]]


def packets(counts):
    """Frames of either transport that the NICs sent."""
    return counts["NIC counter", "tx_frames"]


def summary(counts):
    writes = sum(count for (group, name), count in counts.items() if group == "opcode" and "WRITE" in name)
    yield f"{counts['total', 'cases']:,} cases, {packets(counts):,} packets, of which {writes:,} writes"
    for group, own in groupby(BINS, key=lambda each: each[0]):
        hits = {name: counts[group, name] for _, name in own}
        reached = {name: count for name, count in hits.items() if count}
        line = f"  {group:<15}{len(reached):>3} of {len(hits):<3}"
        if reached:
            line += f" rarest: {min(reached, key=reached.get)} ({min(reached.values()):,})"
        if absent := [name for name in hits if name not in reached]:
            line += f"; not reached: {', '.join(absent)}"
        yield line
    yield f"{sum(counts[each] > 0 for each in BINS)} of {len(BINS)} bins reached"
