"""The NIC's registers and counters."""

from dataclasses import replace
from functools import cache

from mrcnic_hw.abi.blocks import OPTIONS, Block, RegisterMap
from mrcnic_hw.abi.cbfc import MAX_CHANNELS, cbfc_block
from mrcnic_hw.abi.commands import ARGUMENTS
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.controllers import block_of, slots_of, tagging
from mrcnic_hw.abi.csig import CSIG_BLOCK
from mrcnic_hw.abi.llr import LLR_BLOCK
from mrcnic_hw.abi.options import NicOptions
from mrcnic_hw.abi.pfc import PFC_BLOCK
from mrcnic_hw.abi.records import (
    QUEUE_BITS,
    Access,
    Doorbell,
    Field,
    Record,
    Register,
    checksum,
    identity_fields,
    reserved,
)
from mrcnic_hw.abi.rings import CQE, INDEX_BITS, SEND_WQE
from mrcnic_hw.abi.roce import RC_BLOCK
from mrcnic_hw.abi.transports import TRANSPORTS
from mrcnic_hw.abi.uet import UET_BLOCK

MAGIC = 0x4D52433
DARK_STALL_LOG = 4
"""A port without carrier is stalled once it has refused a beat for two to the power of this many ticks."""

_SIZES = (
    "data_bits",
    "qps",
    "cqs",
    "regions",
    "mpr",
    "evs",
    "pmtu",
    "wqes",
    "immediates",
    "lane_bytes",
    "ev_rows",
)
_BUILT_WITH = (
    Field("ports", 4, "The number of ports."),
    Field("address_bits", 7, "The width of a bus address."),
    *(Field(f"{size}_log", 5, f"The base-2 logarithm of `{size}`.") for size in _SIZES),
)
_FILLED = Field("index", INDEX_BITS, "The next index that software will fill.")

_REGISTERS = [
    Register(
        "control",
        0x010,
        Access.READ_WRITE,
        "Tables hold anything at power-up: set every profile, QP and region before enabling.",
        Field("enabled", 1, "Receive frames and run the timers."),
        Field("hop_limit", 8, "The hop limit or TTL of frames sent.", 64),
        *NicOptions.register_fields(),
    ),
    Register(
        "links",
        0x03C,
        Access.READ,
        "One bit for each port.",
        Field("up", 8, "It has carrier."),
        Field("stalled", 8, "It takes nothing, so its frames are discarded."),
    ),
    Register(
        "dscp",
        0x050,
        Access.READ_WRITE,
        "Code points.",
        Field("no_trim", 6, "New data that must not be trimmed.", 12),
        Field("trimmable", 6, "Other new data, and probes.", 26),
        Field("retransmit", 6, "Resent data.", 34),
        Field("control", 6, "ACKs, SACKs and NACKs.", 48),
        reserved(8),
        Field("trimmed", 6, "Marks a received packet as trimmed.", 49),
        Field("trimmed_last_hop", 6, "Marks it as trimmed at the last hop.", 51),
    ),
    Register(
        "address",
        0x020,
        Access.READ_WRITE,
        "This NIC's addresses on every port, first byte highest.",
        Field("mac", 48, "Ethernet."),
        reserved(16),
        Field("ipv4", 32, "IPv4."),
        Field("ipv6", 128, "IPv6."),
    ),
    Register(
        "backlog",
        0x040,
        Access.READ_WRITE,
        "Enough to hide the memory's latency.",
        *NicOptions.register_fields("backlog"),
    ),
    Register(
        "flow_control",
        0x0A0,
        Access.READ_WRITE,
        "For the QPs that use responder flow control.",
        *NicOptions.register_fields("flow_control"),
    ),
    Register(
        "fabric",
        0x0B0,
        Access.READ_WRITE,
        "What the operator has provisioned.",
        Field("denied_ports", 8, "Send no request or reply on these ports while another is up."),
        *NicOptions.register_fields("fabric"),
    ),
    Register(
        "command",
        0x05C,
        Access.ACTION,
        "Carry out a command. The write is answered when it is done.",
        Field("index", QUEUE_BITS, "The QP, region, CQ or profile, modulo the number of them."),
        Field("op", 4, "An `Op`."),
    ),
    Register(
        "report",
        0x060,
        Access.READ,
        "The state of the QP last queried.",
        Field("next_psn", 24, "The next new PSN to send."),
        Field("send_state", 2, "The requester's `QpState`."),
        Field("retries", 6, "Retries since the last progress."),
        Field("cwnd", 24, "The congestion window, in bytes."),
        Field("fetching", 1, "WQEs are posted and not completed, or the QP waits for a turn to fetch."),
        Field("listed", 1, "The QP waits for a turn to send or to look for losses."),
        reserved(6),
        Field("inflight", 32, "Bytes in flight, in two's complement."),
        Field("outstanding", 16, "PSNs sent and not cumulatively acknowledged."),
        Field("resends", 16, "Packets that wait to be resent."),
        Field("acked_msn", 16, "The oldest message not completed."),
        Field("send_msn", 16, "The oldest message not wholly sent."),
        Field("posted_msn", 16, "The oldest message not fetched."),
        Field("ooo_count", 16, "Packets received above `cack_psn`."),
        Field("cack_psn", 24, "Everything up to this PSN has been received."),
        Field("receive_state", 2, "The responder's `QpState`."),
    ),
    Register(
        "ev_report",
        0x098,
        Access.READ,
        "The state of the EV last queried, and of its QP's paths.",
        Field("penalty", 4, "Above 0 the EV is in the state SKIP."),
        Field("bad", 1, "ASSUMED_BAD."),
        Field("denied", 1, "DENIED."),
        Field("doubt", 2, "Above 0 a loss has taken it out of use, until a probe is answered."),
        Field("peer_ports", 8, "The ports that the peer is taken to have up."),
        Field("active_evs", 9, "The QP's EVs that are neither doubted nor denied."),
        Field("routed", 1, "The QP has had a `SET_ROUTE` for that port since it was last disabled."),
        reserved(6),
        Field("row", 16, "If so, that command's."),
        Field("rows_log", 4, "Likewise."),
    ),
    Register(
        "events",
        0x084,
        Access.READ_WRITE,
        "Asynchronous events are written to a CQ of their own.",
        Field("cq", QUEUE_BITS, "Which, modulo the number of them."),
        Field("enabled", 1, "Otherwise they are dropped."),
    ),
    Register(
        "interrupt",
        0x088,
        Access.READ,
        "The `irq` output.",
        Field("pending", 1, "An armed CQ has got a completion, which is in memory."),
    ),
    Register(
        "acknowledge",
        0x08C,
        Access.ACTION,
        "Clear the interrupt. Poll the armed CQs afterwards.",
        Field("unused", 1, "Ignored."),
    ),
    Register(
        "stall",
        0x090,
        Access.READ_WRITE,
        f"How long a port may refuse a beat. Without carrier it is at most {1 << DARK_STALL_LOG} ticks.",
        Field("ticks_log", 4, "2^ticks_log ticks. 0 means never.", 12),
    ),
    *ARGUMENTS,
    Doorbell("send_doorbell", 0x2000, "qps", "Send WQEs have been posted.", _FILLED),
    Doorbell("receive_doorbell", 0x2004, "qps", "Receive WQEs have been posted.", _FILLED),
    Doorbell(
        "cq_doorbell",
        0x3000,
        "cqs",
        "Completions have been read.",
        Field("index", INDEX_BITS, "The next index that software will read."),
        Field("arm", 1, "Interrupt once there is a completion at that index."),
    ),
]

_COUNTERS = {
    "rx_frames": "Frames received.",
    "rx_foreign": "Not for this NIC, or the NIC is not enabled: passed through, or else dropped.",
    "rx_malformed": "Dropped: the lengths, the version or the transport are wrong.",
    "rx_bad_icrc": "Dropped: the iCRC is wrong.",
    "rx_overrun": "Dropped, with a NACK if it can be: a lane had no room for one more packet.",
    "rx_unknown_qp": "Dropped: no enabled QP has that number and P_Key.",
    "rx_not_ready": "Requests dropped because their QP has failed.",
    "rx_out_of_window": "Requests dropped because their PSN is beyond the MPR.",
    "rx_trimmed": "Trimmed requests.",
    "rx_duplicates": "Requests that had arrived before.",
    "rx_no_buffer": "Requests NACKed because the lane had no room for their payload.",
    "rx_no_bitmap": "Requests NACKed for want of a block, or because they lie beyond a lowered MPR.",
    "rx_no_resource": "Requests NACKed because too many others wait for the memory.",
    "rx_refused": "Requests that failed their QP with a NAK.",
    "ghost_replies": "SACKs, NACKs and ACKs dropped because they name something never sent.",
    "replies_dropped": "SACKs, NACKs and ACKs not sent because the lane had no room.",
    "write_errors": "Packets whose payload the memory refused.",
    "read_errors": "Packets not sent because the memory refused to give their payload.",
    "cq_overflows": "Completions dropped because their CQ was or had been full.",
    "endpoint_packets": "Endpoint requests and responses handled.",
    "endpoint_dropped": "Those dropped for want of room, or because their operation is unknown.",
    "zero_mprs": "SACKs without an MPR on QPs with dynamic MPR.",
    "pass_received": "Foreign frames queued for the pass-through port.",
    "pass_overflows": "Foreign frames dropped because that queue had no room.",
    "pass_sent": "Frames sent for the pass-through port.",
    "pass_too_long": "Frames from that port dropped because they are longer than its queue.",
    "tx_stale": "Packets not sent because their QP has been reset.",
    "tx_frames": "Frames sent.",
    "data_packets": "Write packets sent for the first time.",
    "retransmits": "Write packets sent again.",
    "resends_cancelled": "Of those, dropped because their WQE's place had been given to another.",
    "probes": "Reliability probes sent for want of progress.",
    "path_probes": "Reliability probes sent on EVs that are out of use.",
    "evs_retired": "Times that an EV was assumed bad.",
    "evs_revived": "Times that a probe brought one back.",
    "nacks": "Packets queued for resending by a NACK.",
    "losses": "Packets queued for resending because they were found lost.",
    "timeouts": "ACK timeouts.",
    "rx_wrong_source": "Dropped: for an enabled QP, but not from the IP address of its peer.",
    "tx_discarded": "Frames discarded or cut short because their port was stalled.",
    "rx_mac_errors": "Dropped: the MAC marked the frame bad, with `tuser`.",
}

LAYOUT = checksum([Record("identity", "", *_BUILT_WITH), *_REGISTERS, SEND_WQE, CQE], _COUNTERS)
_IDENTITY = Register(
    "identity",
    0x000,
    Access.READ,
    "What this is, and the parameters that it was built with.",
    *identity_fields(MAGIC, LAYOUT),
    *_BUILT_WITH,
)
_TRANSPORT_BLOCKS = (Block("mrc", OPTIONS["mrc"]), RC_BLOCK, UET_BLOCK)
_VLAN_BLOCK = Block(
    "vlan",
    OPTIONS["vlan"],
    Register(
        "vlan",
        OPTIONS["vlan"] + 4,
        Access.READ_WRITE,
        "The 802.1Q VLAN of every port. While it is off, frames of any VLAN are taken and none is tagged.",
        *NicOptions.register_fields("vlan"),
        Field("enabled", 1, "Tag the NIC's own frames, and treat those of other VLANs as foreign."),
    ),
)


def blocks_of(config: NicConfig) -> list[Block]:
    transports = [block for block in _TRANSPORT_BLOCKS if block.name in config.transports]
    options = [_VLAN_BLOCK] * config.vlan + [PFC_BLOCK] * config.has_pfc
    options += [LLR_BLOCK] * bool(config.llr_bytes) + [cbfc_block(config.cbfc, in_switch=False)] * bool(
        config.cbfc
    )
    options += [CSIG_BLOCK] * bool(tagging(config))
    return transports + options + [block_of(name, slot) for name, slot in slots_of(config).items()]


@cache
def registers_with(blocks: tuple[Block, ...], qps: int, cqs: int) -> RegisterMap:
    return RegisterMap("nic", [_IDENTITY, *_REGISTERS], _COUNTERS, blocks, {"qps": qps, "cqs": cqs})


def nic_registers(config: NicConfig) -> RegisterMap:
    return registers_with(tuple(blocks_of(config)), config.qps, config.cqs)


_WITH_ALL = NicConfig(**{each.size: 1 for each in TRANSPORTS.values()})  # type: ignore[arg-type]
_WITH_ALL = replace(_WITH_ALL, llr_bytes=1 << 16, cbfc=MAX_CHANNELS)
NIC_REGISTERS = registers_with((*blocks_of(_WITH_ALL), CSIG_BLOCK), 1 << QUEUE_BITS, 1 << QUEUE_BITS)
"""Every register that a NIC can have."""


def identity_of(config: NicConfig) -> dict[str, int]:
    """The fields of the `identity` register that depend on the sizes."""
    logs = {f"{size}_log": getattr(config, size).bit_length() - 1 for size in _SIZES}
    return {"ports": config.ports, "address_bits": config.address_bits, **logs}
