"""What transports and congestion controllers say to each other. docs/guide/congestion.md gives the meanings.

`controls` is what a transport enforces: a `window` or a `rate`. A field that none of the NIC's controllers
of that kind can be given has no bits.
"""

from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.congestion import RATE_BITS, SIGNALS, SignalKind
from mrcnic_hw.abi.controllers import SLOTS, asking, slots_of, tagging
from mrcnic_hw.abi.csig import ECHO_BITS
from mrcnic_hw.abi.rccc import CREDIT_BITS
from mrcnic_hw.lib.layout import Named
from mrcnic_hw.messages import CWND_BITS, PAUSE_BITS, SIZE_BITS, UNITS_BITS
from mrcnic_hw.protocol import TIMESTAMP_BITS

GAP_BITS = 30
GAP_FRACTION_BITS = 24
"""A `gap` is the time of one byte, in ticks with this many bits of fraction."""
PENALTY_BITS = 7


def cc_bits(config: NicConfig, controls: str) -> int:
    """One controller alone needs no name."""
    return SLOTS[-1].bit_length() * (len(slots_of(config, controls)) > 1)


def _about_qp(config: NicConfig, *groups: tuple[bool, dict]) -> data.StructLayout:
    fields = {name: shape if used else 0 for used, group in groups for name, shape in group.items()}
    return data.StructLayout({"qp": range(config.qps), **fields})


def signal(config: NicConfig, controls: str) -> data.StructLayout:
    of_packets = {"units": UNITS_BITS, "inflight_units": 16, "timestamp": TIMESTAMP_BITS}
    of_sacks = {"marked": 1, "penalty": PENALTY_BITS, "restore": 1}
    timed = bool(asking(config, controls, SignalKind.TIMER))
    credited = bool(asking(config, controls, SignalKind.CREDIT))
    kinds = len(SignalKind) if controls == "rate" or credited else SignalKind.TIMER + timed
    sent = SignalKind.SENT in SIGNALS[controls].always or bool(asking(config, controls, SignalKind.SENT))
    return _about_qp(
        config,
        (True, {"cc": cc_bits(config, controls), "kind": Named(SignalKind, range(kinds))}),
        (sent, {"size": SIZE_BITS}),
        (SignalKind.SACK in SIGNALS[controls].always, of_packets | of_sacks),
        (controls == "window" and bool(tagging(config)), {"telemetry": ECHO_BITS}),
        (credited, {"credit": CREDIT_BITS}),
    )


def answer(config: NicConfig, controls: str) -> data.StructLayout:
    """`pause` is the least number of ticks before the next packet. A `rate` of 0 lifts the limit."""
    return _about_qp(
        config,
        (controls == "window", {"cwnd": CWND_BITS, "pause": PAUSE_BITS, "rouses": 1}),
        (controls == "rate", {"rate": RATE_BITS, "gap": GAP_BITS}),
    )


def advising(config: NicConfig) -> wiring.Signature:
    """How a responder consults a controller's receiver side.

    An arrival's payload holds until the next, and `advice` is read from the second cycle after it until then.
    """
    packet = {"size": 16, "marked": 1, "trimmed": 1, "crowding": PENALTY_BITS}
    arrival = _about_qp(config, (True, {"cc": cc_bits(config, "window"), **packet}))
    return wiring.Signature(
        {
            "arrivals": Out(stream.Signature(arrival, always_ready=True)),
            "advice": In(data.StructLayout({"penalty": PENALTY_BITS})),
        }
    )
