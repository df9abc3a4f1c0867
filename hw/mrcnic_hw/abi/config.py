"""The sizes of a NIC."""

from dataclasses import dataclass

from mrcnic_hw.abi.cbfc import MAX_CHANNELS
from mrcnic_hw.abi.congestion import BUILT_IN, MOST_PLUGINS
from mrcnic_hw.abi.llr import LLR_SIZE_DOC, LLR_SIZES, check_llr_bytes
from mrcnic_hw.abi.sizes import Sizes, powers_of_two, size
from mrcnic_hw.abi.transports import TRANSPORTS

MAX_PORTS = 8
MOST_CONTEXTS = 4096
MAX_QPS = 16384
MPR_UNIT = 128
WORD_PSNS = 32
OWN_WORDS = 2
"""A responder's bitmap is in words. Each QP has so many of its own, from that of the next PSN on."""
BLOCK_LOG = 4
BLOCK_PSNS = 1 << BLOCK_LOG
"""The PSN records in one block of their pool."""
RUN_PACKETS = 40
"""The most small packets that a QP sends in one turn."""
MAX_EV_ROWS = 1 << 16
MIN_PMTU = 256
MAX_PMTU = 4096
_HEADROOM_BYTES = 256
"""More than the longest headers and the iCRC."""
_CONTROLLERS = f"names: {', '.join(BUILT_IN)}, and up to {MOST_PLUGINS} of plug-ins"


@dataclass(frozen=True, kw_only=True)
class NicConfig(Sizes):
    """Every parameter of the NIC. The defaults are the `100g` profile."""

    ports: int = size(1, range(1, MAX_PORTS + 1), "Ethernet ports.")
    mrc: int = size(1, range(2), "0 leaves MRC out.")
    roce: int = size(0, range(2), "1 adds RoCEv2 RC, DCQCN and PFC.")
    uet: int = size(0, range(2), "1 adds Ultra Ethernet.")
    pfc: int = size(0, range(2), "1 adds PFC even without `roce`.")
    lane_ports: int = size(
        1,
        powers_of_two(1, MAX_PORTS),
        "The most ports that share one lane, which must be faster than they are together.",
    )
    data_bits: int = size(512, powers_of_two(32, 512), "The width of each lane and of the memory buses.")
    address_bits: int = size(
        64, range(16, 65), "The width of a bus address. Virtual addresses always have 64 bits."
    )
    qps: int = size(64, powers_of_two(4, MAX_QPS), "Queue pairs.")
    cqs: int = size(64, powers_of_two(2, MAX_QPS), "Completion queues.")
    regions: int = size(256, powers_of_two(2, 4096), "Registered memory regions.")
    resources: int = size(8, powers_of_two(2, 256), "With `uet`: the endpoints that peers may write to.")
    mpr: int = size(1024, powers_of_two(MPR_UNIT, 4096), "The largest PSN window of a QP, in each direction.")
    psn_records: int = size(
        4096,
        powers_of_two(2 * BLOCK_PSNS, 1 << 16),
        "The pool of records of sent packets. With four times `mpr`, two QPs can fill their windows.",
    )
    evs: int = size(128, powers_of_two(16, 256), "Entropy values per QP, shared equally among the ports.")
    ev_rows: int = size(
        1024,
        powers_of_two(256, MAX_EV_ROWS),
        "Rows for explicit EVs and SRv6 routes, which all QPs share. Each port has an equal part.",
    )
    path_blocks: int = size(
        128,
        powers_of_two(2, 1 << 14),
        "The paths' pool. A block holds the health of one QP's EVs, and those that it will use again.",
    )
    pmtu: int = size(4096, powers_of_two(MIN_PMTU, MAX_PMTU), "The largest PMTU.")
    wqes: int = size(
        256, powers_of_two(8, 1024), "The most send WQEs that a QP holds on chip, from fetch to completion."
    )
    wqe_pool: int = size(
        1024,
        powers_of_two(4, 1 << 16),
        "The pool of send WQEs. With four times `wqes`, one QP can hold that many.",
    )
    immediates: int = size(
        32, powers_of_two(2, 32), "The most immediates that a QP can keep while earlier data is missing."
    )
    receive_blocks: int = size(
        1024,
        powers_of_two(2, 1 << 16),
        "The responder's pool. A block holds a kept immediate, or 32 PSNs' bits beyond a QP's own 33 to 64.",
    )
    lane_packets: int = size(
        128,
        powers_of_two(2, 256),
        "Packets that a lane holds in each direction, which bounds its memory accesses in flight.",
    )
    lane_bytes: int = size(
        32768, powers_of_two(2048, 1 << 18), "Payload that a lane holds in each direction."
    )
    vlan: int = size(
        1, range(2), "Whether the `vlan` register acts. Tagged frames are received even without it."
    )
    passthrough_bytes: int = size(
        16384,
        [0, *powers_of_two(2048, 1 << 18)],
        "Each port's pass-through queue in each direction, and so its longest frame. 0 leaves it out.",
    )
    llr_bytes: int = size(0, LLR_SIZES, LLR_SIZE_DOC)
    cbfc: int = size(0, range(MAX_CHANNELS + 1), "The classes that can use credit flow control. It adds PFC.")
    controllers: tuple[str, ...] = size(
        BUILT_IN, _CONTROLLERS, "Congestion controllers. Each is built if it suits one of the transports."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if type(self.controllers) is not tuple or len({*self.controllers} - {*BUILT_IN}) > MOST_PLUGINS:
            raise ValueError(f"controllers must be a tuple of {_CONTROLLERS}")
        if not self.transports:
            raise ValueError("mrc must be 1 unless roce is, or uet: a NIC needs a transport")
        if self.uet and self.cqs < 4:
            raise ValueError("cqs must be at least 4 with uet: events, a sender and a listener need one each")
        if self.lane_bytes < 2 * self.pmtu:
            raise ValueError(f"lane_bytes must hold two packets of pmtu {self.pmtu}, not {self.lane_bytes}")
        for name in ("passthrough_bytes", "llr_bytes", "cbfc"):
            if getattr(self, name) and len(self.lane_port) > 1:
                raise ValueError(f"{name} must be 0 where ports share a lane; or set lane_ports to 1")
        check_llr_bytes(self.llr_bytes, self.max_frame_bytes)

    @property
    def transports(self) -> tuple[str, ...]:
        return tuple(name for name, each in TRANSPORTS.items() if getattr(self, each.size))

    @property
    def in_band(self) -> int | None:
        """The number of the transport whose contexts the hardware opens, if it has one."""
        return next((n for n, name in enumerate(self.transports) if not TRANSPORTS[name].connects), None)

    @property
    def contexts(self) -> int:
        """The pool of those that peers may open."""
        return min(self.qps, MOST_CONTEXTS)

    @property
    def has_pfc(self) -> bool:
        return bool(self.pfc or self.roce or self.cbfc)

    @property
    def pipelined(self) -> bool:
        """The engine can pass a packet in every cycle. Lanes that hold only two are too slow for that."""
        return self.lane_packets > 2

    @property
    def wqe_slots(self) -> int:
        """Beside the pool, each QP has a slot for one WQE of its own."""
        return self.wqe_pool + self.qps

    @property
    def transport_codes(self) -> list[int]:
        """What `SET_QP` calls each. The last also stands for any that the NIC lacks."""
        return [list(TRANSPORTS).index(name) for name in self.transports]

    @property
    def data_bytes(self) -> int:
        return self.data_bits // 8

    @property
    def lanes(self) -> list[range]:
        """The ports of each lane."""
        return [
            range(self.ports)[first:][: self.lane_ports] for first in range(0, self.ports, self.lane_ports)
        ]

    @property
    def lane_port(self) -> range:
        """The numbers that ports have within their lane."""
        return self.lanes[0]

    @property
    def shared_frame_bytes(self) -> int:
        """Ports that share a lane cut each frame down to this length, so that none starves the others."""
        return self.pmtu + _HEADROOM_BYTES

    @property
    def max_frame_bytes(self) -> int:
        """The longest that a port sends."""
        return max(self.shared_frame_bytes, self.passthrough_bytes)

    @property
    def record_blocks(self) -> int:
        return self.psn_records // BLOCK_PSNS

    @property
    def reserved_record_blocks(self) -> int:
        """Those kept for QPs whose peers answer, if there are enough QPs to take all with a packet each."""
        return self.record_blocks // 8 if self.qps >= self.record_blocks else 0

    @property
    def record_rows(self) -> int:
        """Beside the pool, each QP has one record of its own."""
        return self.psn_records + self.qps

    @property
    def evs_per_port(self) -> int:
        return self.evs >> (self.ports - 1).bit_length()

    @property
    def ev_rows_per_port(self) -> int:
        return self.ev_rows >> (self.ports - 1).bit_length()

    @property
    def shares_path_blocks(self) -> bool:
        return self.qps > self.path_blocks


PROFILES = {
    "ecp5": NicConfig(
        ports=2,
        lane_ports=2,
        data_bits=32,
        address_bits=24,
        qps=16,
        cqs=16,
        regions=16,
        mpr=128,
        psn_records=1024,
        evs=32,
        ev_rows=512,
        path_blocks=64,
        pmtu=1024,
        wqes=32,
        wqe_pool=256,
        receive_blocks=256,
        resources=4,
        lane_packets=2,
        lane_bytes=4096,
        vlan=0,
        passthrough_bytes=0,
    ),
    "100g": NicConfig(),
    "800g": NicConfig(ports=8, mpr=4096, psn_records=16384, evs=256, ev_rows=4096, wqes=1024, wqe_pool=4096),
}
