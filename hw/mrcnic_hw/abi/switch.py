"""The sizes, registers and counters of a switch. `docs/design/switch.md` says what they do."""

from dataclasses import dataclass, replace
from functools import cache

from mrcnic_hw.abi.arn import ARN_BLOCK
from mrcnic_hw.abi.blocks import Block, RegisterMap
from mrcnic_hw.abi.cbfc import cbfc_block
from mrcnic_hw.abi.classes import CLASS_SETTINGS, DSCP_CLASSES, MAX_CLASSES, PFC, SET_CLASS, class_counters
from mrcnic_hw.abi.csig import SWITCH_CSIG_BLOCK
from mrcnic_hw.abi.llr import LLR_SIZE_DOC, LLR_SIZES, SWITCH_LLR_BLOCK, check_llr_bytes
from mrcnic_hw.abi.records import Access, Field, Register, checksum, identity_fields, reserved
from mrcnic_hw.abi.rules import MAX_EXTRACTORS, MAX_RULES, rules_block
from mrcnic_hw.abi.scheduled import EDGE_DATA_BITS, MAX_EDGE_PORTS, scheduled_block
from mrcnic_hw.abi.sizes import Sizes, powers_of_two, size

SWITCH_MAGIC = 0x4D52533
CELL_BYTES = 64
"""The unit in which queues are counted, whatever the width of the datapath."""
MIN_FRAME_BYTES = 60
WIRE_OVERHEAD_BYTES = 24
"""Preamble, FCS and gap."""
MAX_SWITCH_PORTS = 128
MAX_QUEUE_BYTES = 0xFFFF * CELL_BYTES
MAX_CONTAINERS = 256
MAX_REQUESTS = 1 << 14
RATE_FRACTION_BITS = 8
SETTLE_CYCLES = 3
"""What a tap reports in one cycle is seen by the decisions this many cycles later."""
ROUTE_SETTLE_CYCLES = 4
"""The same for a row of the route table."""
STAGGER = 158
"""256 over the golden ratio: how far apart neighbouring inputs begin to look for a port."""

_SIZING_STEP_BYTES = 16384
_QUEUE_SIZES = range(256, MAX_QUEUE_BYTES + 1, CELL_BYTES)


def cells(length_bytes: int) -> int:
    """The cells that so many bytes take."""
    return -(-length_bytes // CELL_BYTES)


@dataclass(frozen=True, kw_only=True)
class SwitchConfig(Sizes):
    """Every parameter of the switch. The defaults are the `100g` profile."""

    ports: int = size(8, range(2, MAX_SWITCH_PORTS + 1), "Ethernet ports.")
    data_bits: int = size(512, powers_of_two(32, 512), "The width of each port.")
    routes: int = size(256, powers_of_two(4, 1 << 16), "Rows of the route table.")
    queue_bytes: int = size(131072, _QUEUE_SIZES, "The largest limit of an output's data queue.")
    control_queue_bytes: int = size(131072, _QUEUE_SIZES, "The largest limit of an output's control queue.")
    max_frame_bytes: int = size(
        4352, range(256, 9216 + 1, CELL_BYTES), "The longest frame that is forwarded, without FCS."
    )
    csig: int = size(0, range(2), "1 writes each output's load into CSIG tags.")
    adaptive: int = size(0, range(2), "1 builds adaptive routing.")
    llr_bytes: int = size(0, LLR_SIZES, LLR_SIZE_DOC)
    cbfc: int = size(0, range(2), "1 lets the lossless classes use credit flow control.")
    classes: int = size(1, range(1, MAX_CLASSES + 1), "Traffic classes: the data queues of each output.")
    lossless_classes: int = size(0, range(MAX_CLASSES), "How many of the last classes can use PFC.")
    class_queue_bytes: int = size(131072, _QUEUE_SIZES, "The largest limit of each class but the first.")
    rules: int = size(0, range(MAX_RULES + 1), "Rules of the match stage. 0 leaves it out.")
    extractors: int = size(4, range(1, MAX_EXTRACTORS + 1), "The 16-bit words that the rules can read.")
    arn: int = size(0, range(2), "1 builds routing notifications.")
    edge_ports: int = size(
        0, range(MAX_EDGE_PORTS + 1), "How many of the first ports are edges of a scheduled fabric."
    )
    containers: int = size(
        32, powers_of_two(4, MAX_CONTAINERS), "Those that an edge holds in each direction."
    )
    container_bytes: int = size(16384, powers_of_two(256, 1 << 16), "The size of each.")
    requests: int = size(512, powers_of_two(4, MAX_REQUESTS), "Those that can wait at an edge for a grant.")
    intake_bytes: int = size(
        131072, powers_of_two(1024, 1 << 23), "An edge's room for what a paused host still sends."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cbfc and (self.edge_ports or not self.lossless_classes):
            raise ValueError("cbfc needs lossless_classes, and no edge_ports")
        check_llr_bytes(self.llr_bytes, self.max_link_bytes)
        if self.lossless_classes >= self.classes:
            raise ValueError(f"lossless_classes must be below classes, which is {self.classes}")
        for name in ("queue_bytes", "control_queue_bytes", "class_queue_bytes"):
            if (value := getattr(self, name)) < self.max_frame_bytes:
                raise ValueError(f"{name} must hold max_frame_bytes {self.max_frame_bytes}, not {value}")
        if self.edge_ports:
            self._check_edges()

    def _check_edges(self) -> None:
        if self.csig:
            raise ValueError("edge_ports and csig exclude each other: an edge reads no CSIG tag")
        if self.edge_ports > self.ports:
            raise ValueError(f"edge_ports must be at most ports, which is {self.ports}")
        if self.data_bits != EDGE_DATA_BITS or not self.lossless_classes:
            raise ValueError(f"edge_ports needs data_bits = {EDGE_DATA_BITS}, and lossless_classes above 0")
        for name, frames in (("container_bytes", 1), ("intake_bytes", 4)):
            if (value := getattr(self, name)) < frames * self.max_frame_bytes:
                raise ValueError(f"{name} must be at least {frames} x max_frame_bytes, not {value}")

    @property
    def container_cells(self) -> int:
        return self.container_bytes // CELL_BYTES

    @property
    def data_bytes(self) -> int:
        return self.data_bits // 8

    @property
    def max_link_bytes(self) -> int:
        """A CSIG tag does not count towards `max_frame_bytes`."""
        return self.max_frame_bytes + 4 * self.csig

    @property
    def queue_cells(self) -> int:
        return self.queue_bytes // CELL_BYTES

    @property
    def control_queue_cells(self) -> int:
        return self.control_queue_bytes // CELL_BYTES

    @property
    def data_queue_cells(self) -> tuple[int, ...]:
        """The largest limit of each class."""
        return (self.queue_cells, *[self.class_queue_bytes // CELL_BYTES] * (self.classes - 1))

    @property
    def lossless(self) -> range:
        """The classes that can be."""
        return range(self.classes - self.lossless_classes, self.classes)


SWITCH_PROFILES = {
    "ecp5": SwitchConfig(
        ports=2, data_bits=32, routes=64, queue_bytes=14336, control_queue_bytes=2048, max_frame_bytes=1536
    ),
    "100g": SwitchConfig(),
    # An 800 Gb/s NIC is eight planes of 100 Gb/s, each with switches of its own.
    "800g": SwitchConfig(ports=16, routes=2048),
}


def _rounded(size_bytes: int) -> int:
    if size_bytes > MAX_QUEUE_BYTES:
        raise ValueError(f"a switch queue holds at most {MAX_QUEUE_BYTES} bytes, not {size_bytes}")
    return min(max(-(-size_bytes // _SIZING_STEP_BYTES), 1) * _SIZING_STEP_BYTES, MAX_QUEUE_BYTES)


def switch_config_for(
    *,
    ports: int,
    hosts: int,
    queue_bytes: int,
    control_queue_bytes: int,
    data_bits: int = 512,
    adaptive: bool = False,
) -> SwitchConfig:
    """A switch that is large enough, with its sizes rounded up so that similar fabrics share one build."""
    return SwitchConfig(
        ports=max(ports, 2),
        data_bits=data_bits,
        routes=max(1 << hosts.bit_length(), SwitchConfig.routes),
        queue_bytes=_rounded(queue_bytes),
        control_queue_bytes=_rounded(control_queue_bytes),
        adaptive=int(adaptive),
    )


def with_classes(
    config: SwitchConfig, *, classes: int, lossless_classes: int, queue_bytes: int
) -> SwitchConfig:
    """That switch with traffic classes, whose size is rounded up likewise."""
    return replace(
        config, classes=classes, lossless_classes=lossless_classes, class_queue_bytes=_rounded(queue_bytes)
    )


ROUTE = Register(
    "route",
    0x0C4,
    Access.ACTION,
    "Writes one row of the route table.",
    Field("row", 16, "The low 16 bits of the destination address. A row beyond the table is ignored."),
    Field("first", 8, "The first port of the group."),
    Field("count", 8, "The ports in the group, or 0 for no route."),
)
ROUTE_ROWS = Register(
    "route_rows",
    0x0C8,
    Access.READ_WRITE,
    "The part of the route table that is in use.",
    Field("rows", 17, "Rows from this one up are unroutable. Write every row below it first."),
)
HASH = Register(
    "hash",
    0x008,
    Access.READ_WRITE,
    "The ECMP hash.",
    Field("salt", 32, "Give each switch its own random value, so that tiers choose independently."),
)
DSCP = Register(
    "dscp",
    0x00C,
    Access.READ_WRITE,
    "The code points that the switch knows. Any other is data that cannot be trimmed.",
    Field("control", 6, "Goes to the control queue.", 48),
    Field("trimmed", 6, "Goes to the control queue, and is given to a trimmed frame.", 49),
    Field("trimmed_last_hop", 6, "The same, on a last-hop port.", 51),
    reserved(14),
    Field("trimmable", 6, "Data that may be trimmed.", 26),
    Field("retransmission", 6, "Resent data, which may be trimmed too.", 34),
)
QUEUEING = Register(
    "queueing",
    0x014,
    Access.READ_WRITE,
    "Settings that all outputs share.",
    Field("trim_bytes", 8, "The length of a trimmed frame. Less than 60 counts as 60.", 82),
    reserved(8),
    Field("control_burst_cells", 12, "Control that may pass waiting data before one data frame leaves.", 256),
)
HOP_FIELD = Register(
    "hop_field",
    0x018,
    Access.READ_WRITE,
    "The bits of a structured entropy value that choose the port within a route's group (MRC 9.3.4).",
    Field("offset", 5, "The lowest bit. The source port is bits 15:0, and the flow label lies above it."),
    reserved(3),
    Field("width", 3, "The number of bits, or 0 to choose by the hash."),
)
SRV6 = Register(
    "srv6",
    0x01C,
    Access.READ_WRITE,
    "Forwarding by 16-bit uSIDs under a 32-bit locator (MRC 9.3.5).",
    Field("locator", 32, "The top of every IPv6 destination that is a stack of uSIDs.", 0xFCBB_BB00),
    Field("first_usid", 16, "The uSID of port 0. The other ports follow.", 0xE000),
    Field("enable", 1, "Without it, such addresses are routed like any other."),
)
ADAPTIVE = Register(
    "adaptive",
    0x024,
    Access.READ_WRITE,
    "Adaptive routing. Only in a switch built with `adaptive`.",
    Field("slack_cells", 16, "A port with up to this much more than the least load is as good."),
    Field("enable", 1, "Choose within a route's group by load, in place of the hash."),
)
DETOUR = Register(
    "detour",
    0x028,
    Access.WRITE,
    "What `route` also writes into its row. Only adaptive routing rations ports.",
    Field("share", 8, "Of 256 frames, how many may take a rationed port."),
    reserved(24),
    *(
        Field(f"{kind}{word}", 32, f"A bit for each of ports {32 * word} to {32 * word + 31} that {meaning}.")
        for kind, meaning in (("withdrawn", "is never taken"), ("rationed", "leads to a slow path"))
        for word in range(MAX_SWITCH_PORTS // 32)
    ),
)
DETOUR_MASKS = {kind: DETOUR.offsets[f"{kind}0"] for kind in ("withdrawn", "rationed")}
"""The bit of port 0 in each mask."""
SHARED_REGISTERS = (ROUTE_ROWS, HASH, DSCP, QUEUEING, HOP_FIELD, SRV6, DETOUR)


def option_blocks(config: SwitchConfig) -> tuple[Block, ...]:
    """Each has its own checksum, so none changes the switch's `layout`."""
    rules = (rules_block(config.rules, config.extractors),) if config.rules else ()
    edges = (scheduled_block(config.edge_ports),) if config.edge_ports else ()
    return rules + (ARN_BLOCK,) * config.arn + edges + (SWITCH_CSIG_BLOCK,) * config.csig


def link_blocks(config: SwitchConfig) -> tuple[Block, ...]:
    """Those of the options that a NIC's ports have too."""
    credits = cbfc_block(config.lossless_classes, in_switch=True)
    return (SWITCH_LLR_BLOCK,) * bool(config.llr_bytes) + (credits,) * config.cbfc


def _blocks(config: SwitchConfig) -> tuple[Block, ...]:
    return link_blocks(config) + option_blocks(config)


def shared_registers(config: SwitchConfig) -> tuple[Register, ...]:
    """Those whose values every port of this switch sees."""
    return *_own_shared(config), *(each for block in _blocks(config) for each in block.registers[1:])


def _own_shared(config: SwitchConfig) -> tuple[Register, ...]:
    of_classes = (DSCP_CLASSES,) * (config.classes > 1) + (PFC,) * (config.lossless_classes > 0)
    return SHARED_REGISTERS + (ADAPTIVE,) * config.adaptive + of_classes


def port_usid(port: int) -> int:
    """The uSID that leaves a switch by `port`, while `first_usid` has its reset value."""
    return SRV6.fields["first_usid"].reset + port


@cache
def port_register(port: int) -> Register:
    """The three words of one output. Each takes effect when it is written."""
    return Register(
        f"port{port}",
        0x100 + 12 * port,
        Access.READ_WRITE,
        f"The queues of output {port}, in cells of {CELL_BYTES} bytes.",
        Field("data_limit_cells", 16, "The data queue's limit, capped at what was built.", 0xFFFF),
        Field("control_limit_cells", 16, "The control queue's limit, capped at what was built.", 0xFFFF),
        Field("ecn_min_cells", 16, "Nothing is marked with up to this much data behind it.", 0xFFFF),
        Field("ecn_span_cells", 16, "The further depth over which the probability rises to 1."),
        Field("rate", 16, "The rate limit in 1/256 of a wire byte per cycle, or 0 for none."),
        Field("dither_mask", 8, "The bits of a random number of cells that is taken off the data limit."),
        Field("trim", 1, "Trim what does not fit, where its DSCP allows, in place of dropping it.", 1),
        Field("last_hop", 1, "The port leads to a host."),
    )


OUTCOME_COUNTERS = {
    "forwarded": "Frames queued whole.",
    "trimmed": "Frames trimmed and queued.",
    "dropped_runt": "Frames shorter than 60 bytes.",
    "dropped_not_ip": "Frames that are neither IPv4 nor IPv6.",
    "dropped_giant": "Frames whose IP length makes them longer than max_frame_bytes.",
    "dropped_unroutable": "Frames with no route, or none by a live port.",
    "dropped_unknown_usid": "SRv6 frames whose first uSID names no port.",
    "dropped_data_full": "Data frames that did not fit and could not be trimmed.",
    "dropped_control_full": "Control and trimmed frames that did not fit.",
}
SWITCH_COUNTERS = {
    "frames_in": "Frames received: the sum of the forwarded, trimmed, dropped and consumed.",
    **OUTCOME_COUNTERS,
    "frames_out": "Frames that began to leave.",
    "ecn_marked": "Frames whose ECN field this switch changed to CE.",
    "mac_errors": "Frames that the MAC marked bad, with `tuser`. None leaves, even if it was queued.",
}
EVERY_OPTION = SwitchConfig(adaptive=1, classes=MAX_CLASSES, lossless_classes=1)
_LAYOUT = checksum(
    [ROUTE, *shared_registers(EVERY_OPTION), CLASS_SETTINGS, SET_CLASS, port_register(1)],
    SWITCH_COUNTERS | class_counters(MAX_CLASSES),
)
IDENTITY = Register(
    "identity", 0x000, Access.CONSTANT, "What this is.", *identity_fields(SWITCH_MAGIC, _LAYOUT)
)


@cache
def switch_registers(config: SwitchConfig) -> RegisterMap:
    """The register map. A register or counter has the same address in every switch that has it."""
    return _register_map(config, config.ports)


def _register_map(config: SwitchConfig, ports: int) -> RegisterMap:
    registers, counters = [IDENTITY, ROUTE, *_own_shared(config)], SWITCH_COUNTERS
    if config.classes > 1:
        registers += [CLASS_SETTINGS, SET_CLASS]
        counters = counters | class_counters(config.classes)
    registers.sort(key=lambda register: register.offset)
    return RegisterMap("switch", [*registers, *map(port_register, range(ports))], counters, _blocks(config))


def register_summary(config: SwitchConfig) -> RegisterMap:
    """The map for a reader: port 0 stands for every port."""
    return _register_map(config, 1)
