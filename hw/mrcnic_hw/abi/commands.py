"""Commands, which fill the NIC's tables. Software writes a command's argument, then `command`.

Each kind of argument has a register of its own, which can lie beside the tables that it fills.
"""

from enum import IntEnum

from mrcnic_hw.abi.records import Access, Field, Register, reserved

TICK_NS = 128
"""The unit of the NIC's `time` input, and of every time below."""
UNIT_LOG = 8
UNIT_BYTES = 1 << UNIT_LOG
"""The unit of `rcvd_bytes`, and of the fields that end in `_units`."""
CC_PROFILES = 4
RETRY_FOR_EVER = 25
MAX_TIMEOUT_EXPONENT = 24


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
    TUNE_QP = 6
    """Change what a QP's responder advertises."""
    SET_EV = 7
    """Give one of a QP's EVs its entropy and its uSIDs."""
    DENY_EV = 8
    QUERY_EV = 9
    """Copy the state of one of a QP's EVs to the `ev_report` register."""
    PROBE_EV = 10
    """Send an EV probe to a QP's peer. The answer comes as an event."""


class QpState(IntEnum):
    RESET = 0
    READY = 1
    ERROR = 2


class Balancer(IntEnum):
    OBLIVIOUS = 0
    SKIP = 1
    RECYCLE = 2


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
    "The argument of `SET_QP`.",
    Field("enabled", 1, "0 leaves the QP in the reset state."),
    Field("receive_side", 1, "Load the addresses and the responder, as for RTR.", 1),
    Field("send_side", 1, "Load the requester, as for RTS.", 1),
    Field("epoch", 2, "Differs from that of the QP's last use, whose packets are then dropped unsent."),
    Field("ipv6", 1, "Send IPv6, not IPv4."),
    Field("encapsulation", 2, "An `Encapsulation`. SRv6 needs `ipv6`, and `SET_EV` for every EV of a port."),
    Field("explicit_evs", 1, "Take each EV's entropy from `SET_EV`."),
    Field("dynamic_mpr", 1, "Both ends support dynamic MPR."),
    Field("service_time", 1, "Leave this NIC's own delay out of the timestamps that it echoes."),
    Field("flow_control", 1, "Slow the peer down when a lane is crowded."),
    Field("restore_cwnd", 1, "Tell it to take its old window back afterwards.", 1),
    Field("window_nacks", 1, "Answer a PSN beyond the window with a NACK."),
    Field("pmtu_log", 3, "The PMTU is 256 << pmtu_log."),
    Field("trimmable", 1, "Send new data with the trimmable DSCP.", 1),
    Field("trim_nacks", 1, "Answer trimmed packets with a NACK.", 1),
    Field("balancer", 2, "A `Balancer`.", Balancer.SKIP),
    Field("evs_log", 4, "Use 2^evs_log entropy values on each port."),
    Field("ports", 8, "The ports to spray over, one bit each.", 1),
    Field("cc_profile", 2, "The congestion profile."),
    Field("pd", 8, "The protection domain."),
    Field("local_qpn", 24, "This QP's number on the wire. Modulo the number of QPs it is the index."),
    Field("remote_qpn", 24, "The peer QP's number."),
    Field("pkey", 16, "The partition key.", 0xFFFF),
    Field("remote_mac", 48, "The next hop's MAC address, first byte highest."),
    Field("remote_ip", 128, "The peer's address, first byte highest. IPv4 takes the low 32 bits."),
    Field("entropy", 32, "Flow label above UDP source port. The EV's number is XORed into it.", 0xC000),
    Field("seed", 16, "Starts the LFSRs that order the EVs and draw the timers' jitter. Not 0.", 1),
    Field("sq_address", 64, "The send ring's bus address."),
    Field("sq_log", 4, "The send ring has 2^sq_log entries.", 3),
    Field("send_cq", 10, "The CQ of the send ring."),
    Field("receive_cq", 10, "The CQ of the receive ring."),
    Field("send_psn", 24, "The first PSN to send."),
    Field("send_msn", 16, "The first MSN to send.", 1),
    Field("send_rqmsn", 16, "The first RQMSN to send.", 1),
    Field("receive_psn", 24, "The peer's first PSN."),
    Field("receive_msn", 24, "The peer's first MSN.", 1),
    Field("receive_rqmsn", 16, "The peer's first RQMSN.", 1),
    Field("receives_posted", 16, "The end of the receive WQEs posted so far.", 1),
    Field("send_mpr", 6, "The peer's MPR in units of 128, and no more than this NIC's largest.", 1),
    Field("receive_mpr", 6, "This QP's MPR in units of 128.", 1),
    Field("immediates", 6, "How many immediates this QP keeps.", 1),
    Field("sack_bytes", 20, "Send a SACK once more than this many bytes have arrived.", 16383),
    Field("timeout", 5, "The ACK timeout is 1.024 us x 2^timeout. At most 24.", 6),
    Field("retry_linear", 3, "Retries at the plain timeout.", 7),
    Field("retry_exponential", 5, "Further retries, each doubling it. 25 means for ever.", 7),
    Field("reorder_ticks", 14, "A packet is lost once one sent more than this much later has arrived."),
    Field("probe_ticks", 16, "Probe after this long without progress. 0 means never."),
    Field("path_probe_ticks", 15, "The rest between rounds of path probes. With 0 no EV goes out of use."),
    Field("min_active_evs", 8, "Assume no EV bad while only this many are active.", 1),
    Field("initial_cwnd", 24, "The first congestion window, in bytes."),
    Field("asking_units", 16, "The packet that fills a window of at most this asks for an ACK.", 0xFFFF),
    Field("rtt_ticks", 15, "The round trip to assume until one is measured."),
    Field("learn_reorder", 1, "Add the measured spread and an eighth of the round trip to `reorder_ticks`."),
    Field("learn_probe", 1, "Probe after the round trip and the reorder window, whatever `probe_ticks` is."),
)

REGION = Register(
    "region",
    0x180,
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
    0x1C0,
    Access.WRITE,
    "The argument of `SET_CQ`, which also sets both indices to 0.",
    Field("address", 64, "The ring's bus address."),
    Field("size_log", 4, "The ring has 2^size_log entries.", 3),
)

CC_PROFILE = Register(
    "cc_profile",
    0x200,
    Access.WRITE,
    "The argument of `SET_CC_PROFILE`: the gains of NSCC. Set it before the QPs that use it.",
    Field("enabled", 1, "0 keeps the window at its first value.", 1),
    Field("disable_qa", 1, "Turn quick adapt off."),
    Field("qa_gate", 3, "Quick adapt needs a delivery below the largest window >> qa_gate.", 3),
    Field("qa_threshold", 15, "A queueing delay above this asks for quick adapt.", 0x7FFF),
    Field("base_rtt", 15, "The unloaded round trip of the longest path."),
    Field("target_delay", 15, "The queueing delay to aim at."),
    Field("near_zero", 15, "A queueing delay below this counts towards fast increase.", 8),
    Field("adjust_period", 15, "Apply the deferred increase at least this often."),
    Field("adjust_units", 12, "And after this much has been acknowledged."),
    Field("min_cwnd", 16, "The smallest window, in bytes. At least 1, and 256 without `packet_bytes`.", 256),
    Field("max_cwnd", 24, "The largest window, in bytes."),
    Field("cwnd_per_tick", 16, "The window is also at most this many bytes per tick of the least RTT seen,"),
    Field("headroom_units", 12, "plus this."),
    Field("alpha", 18, "Proportional increase, in sixteenths of a byte per tick."),
    Field("fi", 18, "Fair increase, in bytes."),
    Field("eta", 16, "Periodic increase, in bytes."),
    Field("fi_scale", 12, "Fast increase, in 256ths."),
    Field("gamma", 8, "The gain of the decrease, in 256ths.", 205),
    Field("max_cut", 8, "The most that one decrease removes, in 256ths of the window.", 128),
    Field("packet_bytes", 13, "A window below this is paced. At least 256, or 0 for none."),
    Field("learn_rtt", 1, "The first sample replaces `base_rtt`, and the target is at least 3/4 of it."),
)

QP_TUNING = Register(
    "qp_tuning",
    0x240,
    Access.WRITE,
    "The argument of `TUNE_QP`.",
    Field("mpr", 6, "The MPR from now on, from 1 to `receive_mpr`. Only with `dynamic_mpr`.", 1),
    Field("flow_control", 1, "As in the context."),
)

EV = Register(
    "ev",
    0x280,
    Access.WRITE,
    "The argument of `SET_EV`, `DENY_EV`, `QUERY_EV` and `PROBE_EV`.",
    Field("port", 3, "The EV's port, which must exist."),
    Field("k", 8, "Its number on that port, modulo the EVs per port. Unused by `PROBE_EV`."),
    Field("denied", 1, "For `DENY_EV`: deny the EV, or allow it again."),
    Field("control_class", 1, "For `PROBE_EV`: use the control DSCP, not the trimmable one."),
    reserved(3),
    Field("id", 16, "For `PROBE_EV`: echoed in the answer."),
    Field("entropy", 32, "Flow label above UDP source port. Under SRv6 its low bits select the uSIDs."),
    Field(
        "usids", 96, "For `SET_EV`: what follows the locator in the outer destination, first uSID highest."
    ),
    Field("srh_usids", 96, "For `SET_EV`: what follows it in the SRH's one segment."),
)

ARGUMENTS = (QP_CONTEXT, REGION, CQ_CONTEXT, CC_PROFILE, QP_TUNING, EV)
