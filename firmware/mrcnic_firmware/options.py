"""What one end chooses for a QP, what it tells the other, and the context that the two make."""

from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv6Address
from typing import Any

from mrcnic_hw.abi.config import MIN_PMTU, MPR_UNIT
from mrcnic_hw.abi.options import QpOptions
from mrcnic_hw.abi.pfc import RC_DSCP, priority_of
from mrcnic_hw.abi.transports import TRANSPORTS
from mrcnic_hw.abi.uet import UetOptions
from mrcnic_hw.abi.units import TICK_NS, within

_FIXED_REORDER = replace(QpOptions.declared["least_reorder_ns"], name="reorder_window_ns")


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
    telemetry: bool = False
    """Its writes have CSIG tags, and it echoes them. Both ends must agree."""


def _pmtu_log(pmtu: int, highest: int) -> int:
    if within("pmtu", pmtu, MIN_PMTU, highest).bit_count() != 1:
        raise ValueError(f"pmtu must be a power of two, not {pmtu}")
    return (pmtu // MIN_PMTU).bit_length() - 1


def mpr_units(mpr: int, highest: int) -> int:
    if within("mpr", mpr, MPR_UNIT, highest) % MPR_UNIT:
        raise ValueError(f"mpr must be a multiple of {MPR_UNIT}, not {mpr}")
    return mpr // MPR_UNIT


def check_transport(options: QpOptions, sizes: dict[str, int]) -> None:
    QpOptions.declared["transport"].code(name := options.transport)
    if not sizes[size := TRANSPORTS[name].size]:
        if name != QpOptions.transport:
            raise ValueError(f"transport {name} needs a NIC that is built with {size}=1")
        built = " or ".join(f'"{other}"' for other, each in TRANSPORTS.items() if sizes[each.size])
        raise ValueError(f'transport must be {built}, which is all that this NIC is built with, not "{name}"')


def under_uet(options: QpOptions, uet: UetOptions) -> QpOptions:
    """Nothing is negotiated, so a target is taken to have this NIC's settings until it tells its MPR."""
    for name in ("pmtu", "mpr"):
        if getattr(options, name) not in (None, getattr(uet, name)):
            raise ValueError(f"{name} must be that of the NIC's UetOptions, {getattr(uet, name)}")
    alike: dict[str, Any] = {"pmtu": uet.pmtu, "mpr": uet.mpr, "peer_sack_bytes": uet.sack_bytes}
    return replace(options, dynamic_mpr=True, trim_nacks=True, **alike)


def own_context(options: QpOptions, sizes: dict[str, int]) -> dict[str, int]:
    """The fields of `QP_CONTEXT` that the options decide, once they have their defaults."""
    assert options.congestion and options.pmtu is not None and options.mpr is not None
    _pmtu_log(options.pmtu, sizes["pmtu"])
    mpr_units(options.mpr, sizes["mpr"])
    within("immediates", options.immediates or 0, 0, sizes["immediates"])
    context = (
        options.fields()
        | _class_context(options, sizes)
        | {
            "initial_cwnd": options.congestion.first_cwnd_bytes,
            "learn_probe": options.probe_delay_ns is None,
            "learn_reorder": options.reorder_window_ns is None,
        }
    )
    if options.reorder_window_ns is not None:
        context["reorder_ticks"] = _FIXED_REORDER.code(options.reorder_window_ns)
    if context.setdefault("probe_ticks", 0) * TICK_NS >= (timeout_ns := 1024 << context["timeout"]):
        raise ValueError(
            f"probe_delay_ns must be below the timeout of {timeout_ns} ns, not {options.probe_delay_ns}"
        )
    return context


def _class_context(options: QpOptions, sizes: dict[str, int]) -> dict[str, int]:
    """The fields that give a QP its traffic class."""
    usual, dscp, priority = TRANSPORTS[options.transport].dscp, options.dscp, options.priority
    if (dscp, priority) != (None, None) and not (sizes["pfc"] or sizes["roce"]):
        raise ValueError("dscp and priority need a NIC that is built with pfc=1 or roce=1")
    own = {"own_dscp": dscp is not None, "pausable": (usual, priority) != (None, None)}
    dscp = (RC_DSCP if usual is None else usual) if dscp is None else dscp
    return own | {"dscp": dscp, "priority": priority_of(dscp) if priority is None else priority}


def peer_context(own: QpAttributes, peer: QpAttributes, sizes: dict[str, int]) -> dict[str, int]:
    """The fields of `QP_CONTEXT` that depend on the peer."""
    if peer.transport != own.transport:
        raise ValueError(
            f"this QP's transport is {own.transport} and its peer's {peer.transport}; use the same"
        )
    if peer.telemetry != own.telemetry:
        end = "this QP" if own.telemetry else "its peer"
        raise ValueError(f"only {end} uses telemetry; give both ends such a congestion profile, or neither")
    if peer.ip.version != own.ip.version:
        raise ValueError(f"this QP uses IPv{own.ip.version} and its peer IPv{peer.ip.version}; use the same")
    return {
        "pmtu_log": _pmtu_log(min(own.pmtu, peer.pmtu), own.pmtu),
        "dynamic_mpr": own.dynamic_mpr and peer.dynamic_mpr,
        "remote_qpn": peer.number,
        "remote_mac": peer.mac,
        "remote_ip": int(peer.ip),
        "receive_psn": peer.psn,
        "receive_msn": peer.msn,
        "receive_rqmsn": peer.rqmsn,
        "send_mpr": within("mpr", min(peer.mpr, sizes["mpr"]), MPR_UNIT, sizes["mpr"]) // MPR_UNIT,
    }
