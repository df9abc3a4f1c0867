"""The registers and counters that a NIC has only if it is built with `roce`. docs/roce.md has the rules."""

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.dcqcn import RATE_BITS, Dcqcn
from mrcnic_hw.abi.options import TRANSPORT, NicOptions, QpOptions
from mrcnic_hw.abi.records import Access, Field, Register
from mrcnic_hw.abi.units import PRIORITIES, TICK_NS
from mrcnic_hw.abi.units import RNR_FOR_EVER as RNR_FOR_EVER

ROCE_UDP_PORT = 4791
QUANTUM_BITS = 512
QUANTUM_FRACTION_BITS = 12

_RNR_US = (655_360, 10, *((10 + 5 * (code % 2)) << code // 2 for code in range(2, 32)))
RNR_TICKS = tuple(-(-1000 * us // TICK_NS) + 1 for us in _RNR_US)
"""For each code of an RNR NAK's timer, the ticks that make at least the time that it stands for."""

QP_TRANSPORT = Register(
    "qp_transport",
    0x400,
    Access.WRITE,
    "A second argument of `SET_QP`, beside `qp_context`.",
    Field("own_dscp", 1, "Send its writes and probes with `dscp`, as an RC QP always does."),
    Field("pausable", 1, "A pause of `priority` stops its requests."),
    Field("port", 3, "RC: the port of its requests, which must exist."),
    *QpOptions.register_fields(TRANSPORT),
)

ROCE_REGISTERS = [
    QP_TRANSPORT,
    Register(
        "roce_report",
        0x404,
        Access.READ,
        "A NIC without `roce` reads 0 here.",
        Field("built", 1, "Always 1."),
        Field("rate", RATE_BITS, "The limit of the RC QP last queried, in Mb/s. 0 means none."),
    ),
    Register(
        "roce",
        0x408,
        Access.READ_WRITE,
        "What RC QPs put in their frames, and how often they send CNPs.",
        Field("cnp_dscp", 6, "The code point of CNPs.", 48),
        Field("mig_req", 1, "MigReq in all but CNPs. InfiniBand sets it without an alternate path.", 1),
        *NicOptions.register_fields("roce"),
        *Dcqcn.register_fields("roce"),
    ),
    Register(
        "dcqcn",
        0x410,
        Access.READ_WRITE,
        "The gains of DCQCN. Rates are in Mb/s. Change them only while no CNP arrives and no QP is limited.",
        *Dcqcn.register_fields(),
    ),
    Register(
        "pfc",
        0x430,
        Access.READ_WRITE,
        "Priority flow control, on every port. Change it only while no pause is in force.",
        Field("obeyed", PRIORITIES, "The priorities whose pauses are obeyed."),
        Field("sent", PRIORITIES, "The priorities that a port pauses while its lane is crowded."),
        Field("refresh_ticks", 16, "It repeats its pause this often.", 1024),
        Field(
            "quanta_per_tick", 21, "How many times 512 bits a port carries in a tick, in 4096ths.", 102_400
        ),
    ),
    Register(
        "pfc_quanta",
        0x440,
        Access.READ_WRITE,
        "The length of the pauses that are sent.",
        *(Field(f"priority{priority}", 16, "In quanta.", 0xFFFF) for priority in range(PRIORITIES)),
    ),
]

ROCE_COUNTERS = {
    "rx_out_of_sequence": "RC requests dropped because an earlier one is missing.",
    "rx_no_receive": "RC requests answered with an RNR NAK.",
    "sequence_naks": "Sequence NAKs taken by an RC sender.",
    "rnr_naks": "RNR NAKs taken by an RC sender.",
    "cnps_sent": "CNPs sent.",
    "cnps_received": "CNPs received.",
    "pauses_sent": "PFC frames sent that pause, and do not resume.",
    "pauses_received": "PFC frames received that pause a priority that is obeyed.",
    "tx_deferred": "RC requests that a pause took out of their lane, to be sent later.",
}


def pacing_slack_ticks(config: NicConfig) -> int:
    """How late a paced packet may be without losing its time. It covers one round of the alarms."""
    return 8 + config.qps // 32
