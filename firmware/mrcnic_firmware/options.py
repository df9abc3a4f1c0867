"""What one end chooses for a QP, what it tells the other, and the context that the two make."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address

from mrcnic_firmware.congestion import Congestion, fixed_point
from mrcnic_firmware.hardware import within
from mrcnic_firmware.roce import RC_DSCP, priority_of
from mrcnic_hw.abi.commands import (
    MAX_TIMEOUT_EXPONENT,
    QP_CONTEXT,
    RETRY_FOR_EVER,
    TICK_NS,
    UNIT_BYTES,
    Balancer,
)
from mrcnic_hw.abi.config import MIN_PMTU, MPR_UNIT
from mrcnic_hw.abi.rings import INDEX_BITS
from mrcnic_hw.abi.roce import PRIORITIES, RNR_FOR_EVER, RNR_TICKS

SINGLE_PATH = "single"
"""Oblivious spraying over one entropy value on the first of the QP's ports."""
BALANCERS = (*(balancer.name.lower() for balancer in Balancer), SINGLE_PATH)
TRANSPORTS = ("mrc", "rc")


@dataclass(frozen=True, kw_only=True)
class QpOptions:
    """What is left as None follows from the NIC and from what it is told of its fabric: see `defaults`."""

    send_entries: int = 64
    receive_entries: int = 64
    pd: int = 0
    pkey: int = 0xFFFF
    ip: int = 6
    pmtu: int | None = None
    mpr: int | None = None
    immediates: int | None = None
    psn: int = 0
    """The first to send, like `msn` and `rqmsn`."""
    msn: int = 1
    rqmsn: int = 1
    balancer: str = "recycle"
    ports: tuple[int, ...] | None = None
    """Like `evs_per_port` and `min_active_evs`, for the automatic EV profile of a QP that is given none."""
    evs_per_port: int | None = None
    min_active_evs: int | None = None
    entropy: int = 0xC000
    """Flow label above UDP source port, from which the entropy of EVs that have none of their own is made."""
    seed: int = 1
    trimmable: bool = True
    """Used only if the peer sends trim NACKs."""
    trim_nacks: bool = True
    window_nacks: bool = False
    dynamic_mpr: bool = False
    """Used only if the peer offers it too."""
    service_time: bool = False
    flow_control: bool = False
    restore_cwnd: bool = True
    sack_bytes: int = 20000
    peer_sack_bytes: int | None = None
    """The peer's, if known. The packet that fills a window of over twice that need not ask for an ACK."""
    timeout: int | None = None
    """The ACK timeout is 1.024 us x 2^timeout."""
    retry_linear: int = 7
    retry_exponential: int = 7
    reorder_window_ns: float | None = None
    """By default the NIC learns it, from `least_reorder_ns` upwards."""
    least_reorder_ns: float | None = None
    probe_delay_ns: float | None = None
    """By default the NIC learns it. 0 means never."""
    round_trip_ns: float | None = None
    """Assumed until one is measured."""
    path_probe_ns: float | None = None
    """How often an EV that is out of use is probed. With 0, none goes out of use."""
    congestion: Congestion | None = None
    transport: str = "mrc"
    """Or `rc`. That and all below need a NIC that is built with `roce`."""
    dscp: int | None = None
    """Of its data. By default 24 for RC, and for MRC the NIC's own code points."""
    priority: int | None = None
    """The PFC priority whose pause stops its requests. By default the top bits of an RC QP's `dscp`."""
    dcqcn: bool = True
    """This and all below concern only RC."""
    ack_packets: int = 4
    """Ask for an ACK this often, and at the end of each message."""
    rnr_retry: int = RNR_FOR_EVER
    rnr_timer: int = 1
    """InfiniBand's code for the wait that its RNR NAKs ask for. 1 is 10 us."""


@dataclass(frozen=True, kw_only=True)
class QpAttributes:
    """What the peer must know to connect (MRC 10.1.2.2). How it gets there is the application's business."""

    number: int
    mac: int
    ip: IPv4Address | IPv6Address
    pmtu: int
    mpr: int
    immediates: int
    psn: int
    msn: int
    rqmsn: int
    dynamic_mpr: bool = False
    trim_nacks: bool = True
    service_time: bool = False
    transport: str = "mrc"


def _size(name: str, value: int | None, lowest: int, highest: int) -> int:
    return highest if value is None else within(name, value, lowest, highest)


def _log(name: str, value: int | None, lowest: int, highest: int) -> int:
    size = _size(name, value, lowest, highest)
    if size.bit_count() != 1:
        raise ValueError(f"{name} must be a power of two, not {size}")
    return (size // lowest).bit_length() - 1


def mpr_units(mpr: int, highest: int) -> int:
    if within("mpr", mpr, MPR_UNIT, highest) % MPR_UNIT:
        raise ValueError(f"mpr must be a multiple of {MPR_UNIT}, not {mpr}")
    return mpr // MPR_UNIT


def _balancer(name: str) -> Balancer:
    if name not in BALANCERS:
        raise ValueError(f"balancer must be one of {', '.join(BALANCERS)}, not {name!r}")
    return Balancer.OBLIVIOUS if name == SINGLE_PATH else Balancer[name.upper()]


def _asking_units(peer_sack_bytes: int | None) -> int:
    fields = QP_CONTEXT.fields
    if peer_sack_bytes is None:
        return fields["asking_units"].reset
    most = (1 << fields["sack_bytes"].bits) - 1
    return 2 * within("peer_sack_bytes", peer_sack_bytes, 0, most) // UNIT_BYTES


def _timers(options: QpOptions) -> dict[str, int]:
    def ticks(field: str, name: str) -> int:
        value_ns = getattr(options, name) or 0
        return max(fixed_point(name, value_ns, TICK_NS, QP_CONTEXT.fields[field]), value_ns > 0)

    timeout = within("timeout", options.timeout or 0, 0, MAX_TIMEOUT_EXPONENT)
    if (probe_ticks := ticks("probe_ticks", "probe_delay_ns")) * TICK_NS >= 1024 << timeout:
        raise ValueError(
            f"probe_delay_ns must be below the timeout of {1024 << timeout} ns, not {options.probe_delay_ns}"
        )
    learns = options.reorder_window_ns is None
    return {
        "timeout": timeout,
        "retry_linear": options.retry_linear,
        "retry_exponential": within("retry_exponential", options.retry_exponential, 0, RETRY_FOR_EVER),
        "rtt_ticks": ticks("rtt_ticks", "round_trip_ns"),
        "learn_probe": options.probe_delay_ns is None,
        "probe_ticks": probe_ticks,
        "learn_reorder": learns,
        "reorder_ticks": ticks("reorder_ticks", "least_reorder_ns" if learns else "reorder_window_ns"),
        "path_probe_ticks": ticks("path_probe_ticks", "path_probe_ns"),
    }


def own_context(options: QpOptions, sizes: dict[str, int]) -> dict[str, int]:
    """The fields of `QP_CONTEXT` that the options decide, once they have their defaults."""
    assert options.congestion
    if options.ip not in (4, 6):
        raise ValueError(f"ip must be 4 or 6, not {options.ip}")
    switches = ("trimmable", "trim_nacks", "window_nacks", "service_time", "flow_control", "restore_cwnd")
    plain = ("pd", "pkey", "entropy", "sack_bytes", *switches)
    context = {
        **{name: getattr(options, name) for name in plain},
        "balancer": _balancer(options.balancer),
        **_timers(options),
        "ipv6": options.ip == 6,
        "pmtu_log": _log("pmtu", options.pmtu, MIN_PMTU, sizes["pmtu"]),
        "seed": within("seed", options.seed, 1, 0xFFFF),
        "send_psn": options.psn,
        "send_msn": within("msn", options.msn, 0, 0xFFFFFF) % (1 << INDEX_BITS),
        "send_rqmsn": options.rqmsn,
        "receive_mpr": mpr_units(sizes["mpr"] if options.mpr is None else options.mpr, sizes["mpr"]),
        "immediates": _size("immediates", options.immediates, 0, sizes["immediates"]),
        "initial_cwnd": options.congestion.first_cwnd_bytes,
        "asking_units": _asking_units(options.peer_sack_bytes),
    }
    QP_CONTEXT.pack(**context)
    return context


def transport_context(options: QpOptions, sizes: dict[str, int]) -> dict[str, int]:
    """The fields of `QP_TRANSPORT`, but for the port."""
    if options.transport not in TRANSPORTS:
        raise ValueError(f"transport must be one of {', '.join(TRANSPORTS)}, not {options.transport!r}")
    rc = options.transport == "rc"
    own_dscp, own_priority = options.dscp is not None, options.priority is not None
    for name, used in (("transport rc", rc), ("dscp", own_dscp), ("priority", own_priority)):
        if used and not sizes["roce"]:
            raise ValueError(f"{name} needs a NIC that is built with roce=1")
    dscp = RC_DSCP if options.dscp is None else within("dscp", options.dscp, 0, 63)
    priority = priority_of(dscp) if options.priority is None else options.priority
    return {
        "rc": rc,
        "own_dscp": own_dscp,
        "dscp": dscp,
        "pausable": rc or own_priority,
        "priority": within("priority", priority, 0, PRIORITIES - 1),
        "dcqcn": options.dcqcn,
        "ack_packets": within("ack_packets", options.ack_packets, 1, 255),
        "rnr_retry": within("rnr_retry", options.rnr_retry, 0, RNR_FOR_EVER),
        "rnr_timer": within("rnr_timer", options.rnr_timer, 0, len(RNR_TICKS) - 1),
    }


def peer_context(own: QpAttributes, peer: QpAttributes, sizes: dict[str, int]) -> dict[str, int]:
    """The fields of `QP_CONTEXT` that depend on the peer."""
    if peer.transport != own.transport:
        raise ValueError(
            f"this QP's transport is {own.transport} and its peer's {peer.transport}; use the same"
        )
    if peer.ip.version != own.ip.version:
        raise ValueError(f"this QP uses IPv{own.ip.version} and its peer IPv{peer.ip.version}; use the same")
    return {
        "pmtu_log": _log("pmtu", min(own.pmtu, peer.pmtu), MIN_PMTU, own.pmtu),
        "dynamic_mpr": own.dynamic_mpr and peer.dynamic_mpr,
        "remote_qpn": peer.number,
        "remote_mac": peer.mac,
        "remote_ip": int(peer.ip),
        "receive_psn": peer.psn,
        "receive_msn": peer.msn,
        "receive_rqmsn": peer.rqmsn,
        "send_mpr": within("mpr", min(peer.mpr, sizes["mpr"]), MPR_UNIT, sizes["mpr"]) // MPR_UNIT,
    }
