"""What the responder keeps for each QP."""

from amaranth.lib import data

from mrcnic_hw.abi.commands import QP_CONTEXT, QP_TUNING
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.rings import INDEX_BITS
from mrcnic_hw.lib.layout import subset
from mrcnic_hw.protocol import MSN_BITS, PSN_BITS, SACK_BITMAP_BITS

Settings = data.StructLayout(
    subset(
        QP_CONTEXT,
        "pmtu_log",
        "trim_nacks",
        "receive_cq",
        "receive_mpr",
        "immediates",
        "sack_bytes",
        "epoch",
        "dynamic_mpr",
        "service_time",
        "restore_cwnd",
        "window_nacks",
    )
)

Report = data.StructLayout({"ooo_count": 16, "cack_psn": PSN_BITS, "receive_state": 2})


def state(config: NicConfig) -> data.StructLayout:
    return data.StructLayout(
        {
            "status": 2,
            "cack_psn": PSN_BITS,
            "span": range(config.mpr + 1),
            "unsacked": range(config.mpr + SACK_BITMAP_BITS + 1),
            "ooo_count": range(config.mpr + 1),
            "rcvd_bytes": 32,
            "unsacked_bytes": QP_CONTEXT.fields["sack_bytes"].bits + 1,
            "prev_ar": 1,
            "msn": 24,
            "ack_due": 1,
            "rqmsn": MSN_BITS,
            "rq_posted": INDEX_BITS,
            **subset(QP_TUNING, "mpr", "flow_control"),
            "refused": 1,
            "stashed": config.immediates,
        }
    )
