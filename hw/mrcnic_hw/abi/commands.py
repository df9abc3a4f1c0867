"""Commands, which fill the NIC's tables. Software writes a command's argument, then `command`.

Each kind of argument has a register of its own, which can lie beside the tables that it fills.
"""

from enum import IntEnum

from mrcnic_hw.abi.options import QpOptions
from mrcnic_hw.abi.records import QUEUE_BITS, Access, Field, Register, reserved
from mrcnic_hw.abi.units import MAX_TIMEOUT_EXPONENT as MAX_TIMEOUT_EXPONENT
from mrcnic_hw.abi.units import RETRY_FOR_EVER as RETRY_FOR_EVER
from mrcnic_hw.abi.units import TICK_NS as TICK_NS
from mrcnic_hw.abi.units import UNIT_BYTES as UNIT_BYTES
from mrcnic_hw.abi.units import UNIT_LOG as UNIT_LOG
from mrcnic_hw.abi.units import Balancer as Balancer

CC_PROFILES = 4


class Op(IntEnum):
    SET_QP = 0
    """Load `QP_CONTEXT` into one or both sides of an unused or drained QP, and start their state afresh."""
    FAIL_QP = 1
    """Put a QP in the error state, which flushes its rings."""
    QUERY_QP = 2
    """Copy a QP's state to the `report` register."""
    SET_REGION = 3
    SET_CQ = 4
    SET_CC_PROFILE = 5
    """Load a profile from its controller's register. The index is 4 x the slot + the profile."""
    TUNE_QP = 6
    """Change what a QP's responder advertises. A UET QP closes its context as soon as that is idle."""
    SET_EV = 7
    """Fill one of a port's EV rows, which all QPs share, with an entropy and uSIDs. Give the index 0."""
    DENY_EV = 8
    QUERY_EV = 9
    """Copy the state of one of a QP's EVs to the `ev_report` register."""
    PROBE_EV = 10
    """Send an EV probe to a QP's peer. The answer comes as an event."""
    SET_ROUTE = 11
    """Give a QP its EV rows on a port, and its template. It may be running, and `SET_QP` leaves them."""


class QpState(IntEnum):
    RESET = 0
    READY = 1
    ERROR = 2


class Encapsulation(IntEnum):
    NONE = 0
    SRV6 = 1
    SRH = 2
    """SRv6, with further uSIDs in an SRH."""
    SRH_COPY = 3
    """SRv6, with an SRH that no switch uses: one with no segments left."""


QP_CONTEXT = Register(
    "qp_context",
    0x100,
    Access.WRITE,
    "The argument of `SET_QP`. It ends with the fields of the QP's settings.",
    Field("enabled", 1, "0 leaves the QP in the reset state."),
    Field("receive_side", 1, "Load the addresses and the responder, as for RTR.", 1),
    Field("send_side", 1, "Load the requester, as for RTS.", 1),
    Field("epoch", 2, "Differs from that of the QP's last use, whose packets are then dropped unsent."),
    Field("encapsulation", 2, "An `Encapsulation`. SRv6 needs `ipv6`, and `SET_ROUTE` for every port."),
    Field("explicit_evs", 1, "Take each EV's entropy from the row that `SET_ROUTE` gives it."),
    Field("evs_log", 4, "Use 2^evs_log entropy values on each port."),
    Field("ports", 8, "The ports to spray over, one bit each.", 1),
    Field("cc", 3, "The slot of its congestion controller."),
    Field("cc_profile", 2, "That controller's profile."),
    Field("local_qpn", 24, "This QP's number on the wire. Modulo the number of QPs it is the index."),
    Field("remote_qpn", 24, "The peer QP's number."),
    Field("remote_mac", 48, "The next hop's MAC address, first byte highest."),
    Field("remote_ip", 128, "The peer's address, first byte highest. IPv4 takes the low 32 bits."),
    Field("sq_address", 64, "The send ring's bus address."),
    Field("sq_log", 4, "The send ring has 2^sq_log entries.", 3),
    Field("send_cq", QUEUE_BITS, "The CQ of the send ring."),
    Field("receive_cq", QUEUE_BITS, "The CQ of the receive ring."),
    Field("receive_psn", 24, "The peer's first PSN."),
    Field("receive_msn", 24, "The peer's first MSN.", 1),
    Field("receive_rqmsn", 16, "The peer's first RQMSN.", 1),
    Field("receives_posted", 16, "The end of the receive WQEs posted so far.", 1),
    Field("send_mpr", 6, "The peer's MPR in units of 128, and no more than this NIC's largest.", 1),
    Field("min_active_evs", 8, "Assume no EV bad while only this many are active.", 1),
    Field("initial_cwnd", 24, "The first congestion window, in bytes."),
    Field("learn_reorder", 1, "Add the measured spread and an eighth of the round trip to `reorder_ticks`."),
    Field("learn_probe", 1, "Probe after the round trip and the reorder window, whatever `probe_ticks` is."),
    Field("own_dscp", 1, "With PFC: send its writes and probes with `dscp`, as an RC QP always does."),
    Field("pausable", 1, "With PFC: a pause of `priority` stops its requests."),
    *QpOptions.register_fields(),
)

REGION = Register(
    "region",
    0x200,
    Access.WRITE,
    "The argument of `SET_REGION`.",
    Field("enabled", 1, "0 removes the region."),
    Field("remote_write", 1, "Peers may write to it. Its own NIC may always read it."),
    Field("pd", 8, "The protection domain."),
    Field("key", 32, "Its local and remote key. Modulo the number of regions it is the index."),
    Field("start", 64, "The first virtual address."),
    Field("size", 64, "Bytes. Less than 2^address_bits."),
    Field("bus_address", 64, "Where `start` is on the memory bus."),
)

CQ_CONTEXT = Register(
    "cq_context",
    0x240,
    Access.WRITE,
    "The argument of `SET_CQ`, which also sets both indices to 0.",
    Field("address", 64, "The ring's bus address."),
    Field("size_log", 4, "The ring has 2^size_log entries.", 3),
)

QP_TUNING = Register(
    "qp_tuning",
    0x260,
    Access.WRITE,
    "The argument of `TUNE_QP`.",
    Field("mpr", 6, "The MPR from now on, from 1 to `receive_mpr`. Only with `dynamic_mpr`.", 1),
    Field("flow_control", 1, "As in the context."),
)

EV = Register(
    "ev",
    0x280,
    Access.WRITE,
    "The argument of `SET_EV`, `SET_ROUTE`, `DENY_EV`, `QUERY_EV` and `PROBE_EV`.",
    Field("port", 3, "The EV's port, which must exist."),
    Field("k", 8, "For `DENY_EV` and `QUERY_EV`: its number on that port, modulo the EVs per port."),
    Field("denied", 1, "For `DENY_EV`: deny the EV, or allow it again."),
    Field("control_class", 1, "For `PROBE_EV`: use the control DSCP, not the trimmable one."),
    reserved(3),
    Field("id", 16, "For `PROBE_EV`: echoed in the answer."),
    Field("entropy", 32, "Flow label above UDP source port. Under SRv6 its low bits select the uSIDs."),
    Field(
        "usids",
        96,
        "For `SET_EV`: what follows the locator in the outer destination, first uSID highest. For "
        "`SET_ROUTE`: the template, which is XORed into the stack's last container and any copy of it.",
    ),
    Field("srh_usids", 96, "For `SET_EV`: what follows it in the SRH's one segment."),
    Field("row", 16, "For `SET_EV` the row, and for `SET_ROUTE` the first, modulo the rows of a port."),
    Field("rows_log", 4, "For `SET_ROUTE`: EV `k` has the row `row + k mod 2^rows_log`."),
)

ARGUMENTS = (QP_CONTEXT, REGION, CQ_CONTEXT, QP_TUNING, EV)
