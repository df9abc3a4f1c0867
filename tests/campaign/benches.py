"""The sizes of NIC and switch that cases run on. Each is a compile, so there are few."""

from dataclasses import dataclass, replace

from mrcnic.scenario.load import plan_from
from mrcnic_hw.abi.config import PROFILES, NicConfig
from mrcnic_hw.abi.congestion import BUILT_IN
from mrcnic_hw.abi.switch import SwitchConfig


@dataclass(frozen=True)
class Bench:
    """Its name seeds its cases. A switch needs four ports and the NIC's width; without one, two NICs meet."""

    name: str
    nic: NicConfig
    switch: SwitchConfig | None = None
    dry: bool = False
    """Its pools are too small for its traffic, its links lose frames, and its peers die or are reset."""


def _as_in_scenarios(name, **fabric):
    plan = plan_from({"fabric": {"hosts": 4} | fabric}, name)
    return Bench(name, plan.nic, plan.switches[0].config)


QUICK = (
    Bench("ecp5", PROFILES["ecp5"]),
    _as_in_scenarios("roce", leaves=1, pfc=True),
    _as_in_scenarios("planes", leaves=2, spines=2, planes=2, routing="adaptive"),
)
"""Other tests of `make test` compile these too."""

_SMALL = {"qps": 16, "cqs": 8, "regions": 16, "evs": 16, "roce": 1}
FULL = Bench(
    "full",
    NicConfig(
        **_SMALL,
        ports=2,
        data_bits=128,
        address_bits=40,
        mpr=256,
        pmtu=1024,
        wqes=16,
        wqe_pool=32,
        immediates=8,
        lane_packets=16,
        lane_bytes=4096,
        passthrough_bytes=2048,
    ),
    SwitchConfig(
        ports=4,
        data_bits=128,
        routes=8,
        queue_bytes=16384,
        control_queue_bytes=4096,
        max_frame_bytes=1280,
        adaptive=1,
        classes=3,
        lossless_classes=1,
        class_queue_bytes=32768,
        rules=4,
        arn=1,
    ),
)
"""Every option of both designs, but for shared lanes, which exclude the pass-through port, and edges."""

_DRY_POOLS = {"wqe_pool": 32, "psn_records": 128, "receive_blocks": 2, "path_blocks": 2}
"""With less for the senders, too little would be in flight to dry the responder's."""
DRY = Bench("dry", replace(FULL.nic, **_DRY_POOLS, vlan=0, passthrough_bytes=0), dry=True)

_WITH_CREDITS = {"uet": 1, "controllers": (*BUILT_IN, "rccc")}
UET = Bench(
    "uet",
    replace(FULL.nic, **_WITH_CREDITS, cqs=16, resources=4, receive_blocks=8, vlan=0, passthrough_bytes=0),
)
"""Its cases are those of `uet_case.py`."""
_LINK = {"data_bits": 64, "llr_bytes": 4096, "cbfc": 1}
LINK = Bench(
    "link",
    replace(FULL.nic, **_LINK, ports=1, passthrough_bytes=0),
    replace(FULL.switch, **_LINK, adaptive=0, classes=2),
)
"""The link options, at a width at which their tag is not in the first beat."""

_EDGES = {"edge_ports": 3, "containers": 8, "container_bytes": 8192, "requests": 8, "intake_bytes": 32768}
_WIDE = {"data_bits": 512, "max_frame_bytes": 4352, "control_queue_bytes": 8192, "adaptive": 0}
SCHEDULED = Bench("scheduled", QUICK[1].nic, replace(FULL.switch, **_WIDE, **_EDGES))
"""Edges need wider ports than `FULL` has."""

TELEMETRY = Bench(
    "telemetry",
    replace(FULL.nic, data_bits=64, ports=1, controllers=(*FULL.nic.controllers, "telemetry")),
    replace(FULL.switch, data_bits=64, csig=1, rules=0, adaptive=0),
)

_SHARING = {"lane_ports": 2, "passthrough_bytes": 0}
BENCHES = {
    bench.name: bench
    for bench in (
        *QUICK,
        FULL,
        DRY,
        TELEMETRY,
        UET,
        LINK,
        SCHEDULED,
        Bench(
            "64", NicConfig(**_SMALL, **_SHARING, ports=3, data_bits=64, address_bits=32, pmtu=512, wqes=8)
        ),
        Bench("256", NicConfig(**_SMALL, **_SHARING, ports=2, data_bits=256, mpr=4096, immediates=2)),
    )
}
