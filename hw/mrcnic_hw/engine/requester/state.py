"""What the requester keeps for each QP and for each outstanding packet."""

from enum import IntEnum

from amaranth.hdl import Cat, Mux, Value, signed
from amaranth.lib import data
from amaranth.utils import exact_log2

from mrcnic_hw import in_band
from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.config import BLOCK_LOG, BLOCK_PSNS, NicConfig
from mrcnic_hw.engine.requester.round_trip import RoundTrip
from mrcnic_hw.engine.requesting import settings_with, state_with
from mrcnic_hw.lib.layout import Named, subset
from mrcnic_hw.messages import CWND_BITS, SIZE_BITS, STATUS
from mrcnic_hw.protocol import MSN_BITS, PSN_BITS, TIMESTAMP_BITS

INFLIGHT_BITS = 26
RECYCLED_SIZE_LOG = 10
"""Packets smaller than this come too fast for the paths to hear of each. Without `has_large`, all are."""
MOST_DOUBLINGS = 10
ALARM_BITS = 18
"""Of a time that is less than 16 ms away."""


class Sweep(IntEnum):
    """What a scan of all outstanding packets follows. After the last two, every one is lost."""

    NONE = 0
    PROBE = 1
    FIRST_TIMEOUT = 2
    TIMEOUT = 3
    CARRIER = 4


def settings_of(config: NicConfig) -> data.StructLayout:
    sending = subset(QP_CONTEXT, "dynamic_mpr", "balancer", "asking_units")
    recovery = subset(QP_CONTEXT, "reorder_ticks", "probe_ticks", "learn_reorder", "learn_probe")
    recovery |= subset(QP_CONTEXT, "probe_gap_ticks")
    besides = in_band.only(config, in_band=1) | in_band.with_credits(config, asks_credit=1)
    return settings_with(config, "window", sending | recovery | besides)


def packet_record(config: NicConfig) -> data.StructLayout:
    """Sizes are multiples of 4, and have no `size_bytes`, unless contexts open in band.

    Replies in band name no `msn`. A packet is `unsure` once two of its resends may be on their way.
    """
    sized = {"slot": range(config.wqe_slots), "size_words": SIZE_BITS - 2, "sent": TIMESTAMP_BITS}
    besides = in_band.only(config, size_bytes=2, msn=MSN_BITS, unsure=1)
    return data.StructLayout({**sized, "resent": 1, "queued": 1, **besides})


def block_of(config: NicConfig) -> data.StructLayout:
    """A block of the pool, or else the QP's `own` record."""
    return data.StructLayout({"index": range(config.record_blocks), "own": 1})


def number_of(config: NicConfig) -> range:
    """Enough of a PSN's bits above `BLOCK_LOG` to tell a QP's blocks apart."""
    return range(2 * config.mpr // BLOCK_PSNS)


def row_of(config: NicConfig, block: data.View, psn: Value, qp: Value) -> Value:
    """A record's row. The larger kind comes first, so that the rows have no gap and need no adder."""
    shared = Cat(psn[:BLOCK_LOG], block.index)
    low_bits = exact_log2(max(config.psn_records, config.qps))
    return Cat(Mux(block.own, qp, shared)[:low_bits], block.own ^ (config.qps > config.psn_records))


def state(config: NicConfig) -> data.StructLayout:
    packets = range(config.mpr + 1)
    return state_with(
        config,
        {
            "next_psn": PSN_BITS,
            "outstanding": packets,
            "unscanned": packets,
            "cwnd": CWND_BITS,
            "inflight": signed(INFLIGHT_BITS),
            "mpr": QP_CONTEXT.fields["send_mpr"].bits,
            "rcvd_units": 24,
            "has_large": int(config.pipelined),
            "has_blocks": 1,
            **({"heard": 1} if config.reserved_record_blocks else {}),
            "first_block": number_of(config),
            "block": block_of(config),
            "resends": packets,
            "resend_head": range(2 * config.mpr),
            "resend_tail": range(config.record_rows),
            "horizon": TIMESTAMP_BITS,
            "sweep": Named(Sweep),
            "round_trip": RoundTrip,
            "alarm": ALARM_BITS,
            "probes": 5,
            "probed_at": TIMESTAMP_BITS,
            "probing": 1,
            "answered": 1,
            "ripening": 1,
            "ripe_at": ALARM_BITS,
            "holding": 1,
            "deciding": 1,
            "silent": 1,
            "lfsr": 16,
            "unasked": 5,
            "streaming": 1,
            "force": 1,
            "needs_ack": 1,
            "scanning": 1,
            "asleep": 1,
            **in_band.only(config, doomed=STATUS, refusals=range(MOST_DOUBLINGS + 1)),
        },
    )
