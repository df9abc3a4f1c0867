"""The settings of a QP and of a NIC, and their defaults."""

from math import ceil
from typing import Any

from mrcnic_hw.abi.config import MAX_PMTU, MIN_PMTU, MPR_UNIT
from mrcnic_hw.abi.congestion import ControllerSettings
from mrcnic_hw.abi.fabric import DROPPING_QUEUE_RTTS, Path
from mrcnic_hw.abi.rings import INDEX_BITS
from mrcnic_hw.abi.settings import Settings, setting
from mrcnic_hw.abi.transports import TRANSPORTS
from mrcnic_hw.abi.units import (
    MAX_TIMEOUT_EXPONENT,
    RETRY_FOR_EVER,
    RNR_FOR_EVER,
    TICK_NS,
    UNIT_BYTES,
    Balancer,
)

SINGLE_PATH = "single"
"""Oblivious spraying over one entropy value on the first of the QP's ports."""
BALANCERS = (*(balancer.name.lower() for balancer in Balancer), SINGLE_PATH)
PMTUS = tuple(MIN_PMTU << log for log in range((MAX_PMTU // MIN_PMTU).bit_length()))
TRANSPORT = TRANSPORTS["rc"].context

_SACK_BITS = 20
_REORDER_BITS = 14
_PATH_PROBE_RTTS = 3
_REORDERED_PACKETS = 32
_BYTES_PER_PROBE = 64 * 150
"""Probes take a 64th of a NIC's rate, so those of many NICs fit in a link that they share."""
_TIMEOUT_FLOOR_NS = 15_000
_LOSSLESS_TIMEOUT_RTTS = 128
_UNTOLD_TIMEOUT_NS = 1_000_000


def _timeout(path: Path, own: Any) -> int:
    """Longer than full queues can delay a packet. Those that are lossless also wait on each other."""
    queued_rtts = 6 if path.fabric.trims else 6 * DROPPING_QUEUE_RTTS
    lossless = TRANSPORTS[own.transport].dscp is not None
    needed_ns = (_LOSSLESS_TIMEOUT_RTTS if lossless else queued_rtts) * path.rtt_ns
    needed_ns += _TIMEOUT_FLOOR_NS * path.stretch + 2 * path.fabric.memory_latency_ns
    if path.fabric.base_rtt_ns is None:
        needed_ns = max(needed_ns, _UNTOLD_TIMEOUT_NS)
    return (ceil(needed_ns / 1024) - 1).bit_length()


def _backlog_bytes(path: Path, _: Any) -> int:
    """Enough to hide the memory's latency. Among several ports, a packet may also wait for its own."""
    spare_packets = 4 if path.planes > 1 else 2
    return ceil(path.port_rate * path.fabric.memory_latency_ns) + spare_packets * path.pmtu


def _least_reorder_ns(path: Path, _: Any) -> float:
    return min(1.25 * path.rtt_ns, _REORDERED_PACKETS * path.packet_bytes / path.port_rate)


def _timer(doc: str, **how: Any) -> Any:
    """However short, it does not round to 0, which turns it off."""
    return setting(doc, step=TICK_NS, encode=lambda ns: max(ns / TICK_NS, ns > 0), **how)


class QpOptions(Settings):
    """What one end chooses for a QP. What is left as None follows from the NIC and its `Fabric`."""

    # fmt: off
    transport: str = setting(
        "RC needs a NIC that is built with `roce`. `dscp` and `priority` need that or `pfc`.",
        bits=2, default="mrc", choices=tuple(TRANSPORTS), key=None,
        encode=list(TRANSPORTS).index, coded="0 is MRC, 1 RoCEv2 RC and 2 UET.")
    send_entries: int = setting("The size of its send ring.", default=64, key=None)
    receive_entries: int = setting("The size of its receive ring.", default=64, key=None)
    pd: int = setting("The protection domain.", bits=8, default=0, key=None)
    pkey: int = setting("The partition key.", bits=16, default=0xFFFF, key=None)
    ip: int = setting(
        "The version of IP.", bits=1, field="ipv6", default=6, choices=(4, 6), reset=0,
        encode=lambda ip: ip == 6, coded="Send IPv6, not IPv4.")
    pmtu: int | None = setting(
        "The payload of a full packet.", bits=3, field="pmtu_log", highest=MAX_PMTU, choices=PMTUS,
        encode=PMTUS.index, coded="The PMTU is 256 << pmtu_log.",
        derive=lambda path, _: path.sizes["pmtu"], shown="the NIC's largest")
    mpr: int | None = setting(
        "The PSN window of what it receives: a multiple of 128.",
        bits=6, step=MPR_UNIT, field="receive_mpr", lowest=MPR_UNIT, highest=4096, reset=1,
        derive=lambda path, _: path.sizes["mpr"], shown="the NIC's largest")
    immediates: int | None = setting(
        "How many immediates it keeps. With 0 the peer cannot post a WriteIMM.", bits=6, reset=1, key=None,
        derive=lambda path, _: path.sizes["immediates"], shown="the NIC's most")
    psn: int = setting("The first PSN to send.", bits=24, field="send_psn", default=0, key="nic.initial_psn")
    msn: int = setting(
        "The first MSN to send.", bits=INDEX_BITS, field="send_msn", default=1, highest=0xFFFFFF, key=None,
        encode=lambda msn: msn % (1 << INDEX_BITS))
    rqmsn: int = setting(
        "The first RQMSN to send. Its key sets the first MSN too.",
        bits=INDEX_BITS, field="send_rqmsn", default=1, key="nic.first_msn")
    balancer: str = setting(
        "`recycle` sends each packet down a path that has just delivered one unmarked. `skip` takes the "
        "paths in turn and skips congested ones, `oblivious` ignores feedback, and `single` keeps to one.",
        bits=2, default="recycle", choices=BALANCERS, coded="A `Balancer`.",
        encode=lambda name: Balancer.OBLIVIOUS if name == SINGLE_PATH else Balancer[name.upper()])
    ports: tuple[int, ...] | None = setting("For its automatic EV profile, if it is given none.", key=None)
    evs_per_port: int | None = setting("Likewise.", key=None)
    min_active_evs: int | None = setting("Likewise.", key=None)
    entropy: int = setting(
        "Flow label above UDP source port. An EV that has none of its own has its number XORed into this.",
        bits=32, default=0xC000, key=None)
    seed: int = setting(
        "Starts the LFSRs that order the EVs and draw the timers' jitter.",
        bits=16, default=1, lowest=1, key=None)
    trimmable: bool = setting(
        "Send new data with the trimmable DSCP, if the peer sends trim NACKs.",
        bits=1, default=True, key=None)
    trim_nacks: bool = setting("Answer trimmed packets with a NACK.", bits=1, default=True, key=None)
    window_nacks: bool = setting(
        "Answer a PSN beyond the window with a NACK.", bits=1, default=False, key=None)
    dynamic_mpr: bool = setting(
        "Every SACK carries the responder's MPR, and the sender follows it, if both ends offer that.",
        bits=1, default=False)
    service_time: bool = setting(
        "The responder leaves its own delay out of the timestamps that it echoes.", bits=1, default=False)
    flow_control: bool = setting(
        "A responder whose memory falls behind slows its sender down.", bits=1, default=False)
    restore_cwnd: bool = setting(
        "The sender may take its old window back afterwards.", bits=1, default=True, key=None)
    sack_bytes: int = setting(
        "A SACK is sent once more than this has arrived: by default five full packets, or twenty small ones.",
        bits=_SACK_BITS, default=20000)
    peer_sack_bytes: int | None = setting(
        "The peer's `sack_bytes`, if known, which saves requests for an ACK. It needs probes.",
        bits=16, field="asking_units", highest=(1 << _SACK_BITS) - 1, reset=0xFFFF, key=None,
        encode=lambda size: 2 * size // UNIT_BYTES,
        coded="The packet that fills a window of at most this asks for an ACK.")
    timeout: int | None = setting(
        "The ACK timeout is 1.024 us x 2^this.",
        bits=5, highest=MAX_TIMEOUT_EXPONENT, reset=6, key="nic.ack_timeout", derive=_timeout,
        shown="enough for 15 us x s + 2 L + 6 R0, or 30 R0 without trimming; 1 ms or more unless R0 is told")
    retry_linear: int = setting("Retries at that timeout.", bits=3, default=7)
    retry_exponential: int = setting(
        "Further retries that each double it. 25 means for ever.", bits=5, default=7, highest=RETRY_FOR_EVER)
    round_trip_ns: float | None = _timer(
        "The round trip to assume until one is measured.",
        bits=15, field="rtt_ticks", key=None, derive=lambda path, _: path.rtt_ns, shown="R0")
    least_reorder_ns: float | None = _timer(
        "The reorder window is this, plus the spread of the round trips and an eighth of their mean.",
        bits=_REORDER_BITS, field="reorder_ticks", key=None,
        derive=_least_reorder_ns, shown="1.25 R0 or the time of 32 packets, whichever is less")
    reorder_window_ns: float | None = setting(
        "A packet is lost once one that was sent more than this much later has arrived.",
        highest=((1 << _REORDER_BITS) - 1) * TICK_NS, shown="learnt")
    probe_delay_ns: float | None = _timer(
        "The silence after which a QP probes. It learns its mean round trip plus the reorder window. "
        "0 means never.", bits=16, field="probe_ticks", shown="learnt")
    probe_gap_ns: float | None = setting(
        "Beyond a burst of 16, the NIC's QPs together probe no more often than this.",
        bits=8, step=TICK_NS, field="probe_gap_ticks", key=None,
        derive=lambda path, _: min(_BYTES_PER_PROBE / path.rate, path.rtt_ns / 2),
        shown="the time of 9,600 bytes, but at most R0 / 2")
    path_probe_ns: float | None = _timer(
        "An EV that loses a packet is out of use until a probe is answered, and is probed this often. "
        "With 0 no EV is taken out.",
        bits=15, field="path_probe_ticks",
        derive=lambda path, _: _PATH_PROBE_RTTS * path.rtt_ns, shown="3 R0")
    congestion: ControllerSettings | None = setting(
        "A profile of a controller, such as a `Congestion`. The default is one for the whole NIC, made for "
        "its largest PMTU.", key=None, shown="NSCC for MRC and DCQCN for RC")
    dscp: int | None = setting(
        "The code point of its data.",
        bits=6, key=None, shown="24 for RC; the NIC's own for MRC")
    priority: int | None = setting(
        "The PFC priority whose pause stops its requests.",
        bits=3, key=None, shown="the top three bits of an RC QP's DSCP; none for MRC")
    dcqcn: bool = setting("RC: slow down on CNPs, or else disable its profile.", default=True, key=None)
    ack_packets: int = setting(
        "RC: ask for an ACK this often, and at the end of each message.",
        bits=8, register=TRANSPORT, default=4, lowest=1, key="rc.ack_packets")
    rnr_retry: int = setting(
        "RC: RNR NAKs in a row that are tried again. 7 means for ever.",
        bits=3, register=TRANSPORT, default=RNR_FOR_EVER, key="rc.rnr_retry")
    rnr_timer: int = setting(
        "RC: InfiniBand's code for the wait that its RNR NAKs ask for. 1 is 10 us.",
        bits=5, register=TRANSPORT, default=1, key="rc.rnr_timer")
    # fmt: on

    def __post_init__(self) -> None:
        """They are checked when a QP is made, against its NIC's sizes."""


class NicOptions(Settings):
    """What holds for all of a NIC's QPs. Each is an argument of `Nic`, and by default in `control`."""

    # fmt: off
    backlog_bytes: int | None = setting(
        "A port has room while less payload than this waits in its lane. More only adds to the delay.",
        bits=20, register="backlog", field="bytes", reset=20480, key="nic.tx_backlog_bytes",
        derive=_backlog_bytes, shown="port rate x L + 2 PMTU, or 4 with several planes")
    udp_port: int = setting(
        "The UDP destination port, sent and accepted.", bits=16, default=4971, key=None)
    service_time: bool = setting(
        "Leave this NIC's own delay out of its answers to endpoint requests.",
        bits=1, default=False, key=None)
    swap_entropy: bool = setting(
        "In SACKs and NACKs echo the source port above the flow label.", bits=1, default=False, key=None)
    first_port_bit: int = setting(
        "The bit of a port status update's mask that stands for port 0.",
        bits=1, default=0, key=None)
    crowded_bytes: int = setting(
        "A lane is crowded while more received payload than this waits in it.",
        bits=20, register="flow_control", default=24576, key=None)
    crowded_penalty: int = setting(
        "The rcv_cwnd_pen for a packet that finds it so.",
        bits=7, register="flow_control", field="penalty", default=64, key=None)
    srv6_locator: int = setting(
        "The first 32 bits of every uSID container.",
        bits=32, register="fabric", default=0xFCBB_BB00, reset=0, key=None)
    control_pkey: int = setting(
        "The P_Key of SACKs, NACKs, probes and endpoint packets. 0 means none.",
        bits=16, register="fabric", default=0, key=None)
    vlan: int | None = setting(
        "The only VLAN taken. 0 is that of frames with no tag or a priority tag.",
        bits=12, register="vlan", field="id", highest=4094, key=None)
    vlan_priority: int = setting(
        "The PCP of frames sent.", bits=3, register="vlan", field="priority", default=0, key=None)
    ack_dscp: int | None = setting(
        "The code point of RC's ACKs and NAKs.", bits=6, register="roce", reset=48, key=None, shown="48")
    event_entries: int = setting("The size of the ring of events.", default=256, key=None)
    # fmt: on
