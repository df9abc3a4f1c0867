"""What the responder keeps for each QP."""

from amaranth.lib import data

from mrcnic_hw.abi.commands import QP_CONTEXT, QP_TUNING
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.congestion.messages import cc_bits
from mrcnic_hw.engine import responding
from mrcnic_hw.engine.responder import tracking
from mrcnic_hw.lib.layout import subset
from mrcnic_hw.protocol import PSN_BITS


def settings_of(config: NicConfig) -> data.StructLayout:
    return data.StructLayout(
        responding.settings(config)
        | subset(QP_CONTEXT, "receive_mpr", "dynamic_mpr", "immediates", "trim_nacks", "window_nacks")
        | subset(QP_CONTEXT, "sack_bytes", "service_time", "restore_cwnd")
        | {"cc": cc_bits(config, "window")}
    )


Report = data.StructLayout({"ooo_count": 16, "cack_psn": PSN_BITS, "receive_state": 2})


def kept(config: NicConfig) -> tracking.Kept:
    return tracking.Kept(data.StructLayout({"immediate": 32, "length": 32}), config.immediates)


def state(config: NicConfig) -> data.StructLayout:
    return data.StructLayout(
        {
            **responding.STATE,
            "msn": 24,
            "ack_due": 1,
            **subset(QP_TUNING, "mpr", "flow_control"),
            **tracking.fields(config, kept(config)),
            **({"keeping": 1} if config.pipelined else {}),
        }
    )
