"""What is kept of each QP's entropy values."""

from amaranth.lib import data

from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lib.layout import subset
from mrcnic_hw.protocol import PSN_BITS, TIMESTAMP_BITS

RECYCLE_DEPTH = 32
REUSED_EVS = 8
PENALTY_BITS = 4

Settings = data.StructLayout(
    subset(
        QP_CONTEXT,
        "enabled",
        "epoch",
        "balancer",
        "evs_log",
        "ports",
        "entropy",
        "explicit_evs",
        "path_probe_ticks",
        "min_active_evs",
    )
)

Health = data.StructLayout({"penalty": PENALTY_BITS, "bad": 1, "denied": 1, "doubt": 2})
"""`doubt` is 1 after a loss, and one more for each probe since. A bad EV has the most."""

Report = data.StructLayout({**Health.members, "peer_ports": 8, "active_evs": 9})


def state(config: NicConfig) -> data.StructLayout:
    per_port = data.ArrayLayout(range(config.evs_per_port), config.ports)
    return data.StructLayout(
        {
            "lfsr": 16,
            "counter": per_port,
            "key": per_port,
            "next_port": range(config.ports),
            "next_psn": PSN_BITS,
            "active": data.ArrayLayout(range(config.evs_per_port + 1), config.ports),
            "doubted_evs": range(config.evs + 1),
            "peer_ports": config.ports,
            "proven": range(config.evs),
            "has_proven": 1,
            "recycle_head": range(2 * RECYCLE_DEPTH),
            "recycle_tail": range(2 * RECYCLE_DEPTH),
            "remembered": range(REUSED_EVS + 1),
            "reused": range(REUSED_EVS),
            "cursor": range(config.evs),
            "probed_at": TIMESTAMP_BITS,
            "probes": 7,
        }
    )
