"""The driver of a switch."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from math import ceil

from mrcnic_firmware.device import RegisterBus, check_identity
from mrcnic_firmware.pfc import Lossless
from mrcnic_firmware.rules import Rule, rule_writes
from mrcnic_hw.abi.arn import ARN
from mrcnic_hw.abi.cbfc import Cbfc, Channel
from mrcnic_hw.abi.classes import (
    ALWAYS,
    CLASS_SETTINGS,
    DSCP_CLASSES,
    DSCP_ENTRY_BITS,
    DSCP_TRIMMABLE,
    DSCPS,
    PFC,
    SET_CLASS,
)
from mrcnic_hw.abi.csig import CSIG, CSIG_ETHERTYPE, CSIG_PORT, FULL_LOAD, MOST_INTERVAL_CYCLES, SCALE_SHIFT
from mrcnic_hw.abi.llr import Llr
from mrcnic_hw.abi.records import Register
from mrcnic_hw.abi.scheduled import SCHEDULED, scheduled_block
from mrcnic_hw.abi.switch import (
    ADAPTIVE,
    CELL_BYTES,
    DETOUR,
    DETOUR_MASKS,
    HASH,
    HOP_FIELD,
    IDENTITY,
    MIN_FRAME_BYTES,
    QUEUEING,
    RATE_FRACTION_BITS,
    ROUTE,
    ROUTE_ROWS,
    SRV6,
    SWITCH_PROFILES,
    WIRE_OVERHEAD_BYTES,
    SwitchConfig,
    cells,
    port_register,
    switch_registers,
)
from mrcnic_hw.abi.units import TICK_NS, within

__all__ = ["SWITCH_PROFILES", "SwitchDriver"]

_ENTROPY_BITS = 32
_DITHER_SHARE = 8
"""The dither takes at most one part in this many of a data queue."""


@dataclass(frozen=True, kw_only=True)
class Detour:
    """The ports to avoid on the way to one host, for what lies beyond. Only adaptive routing rations."""

    withdrawn: frozenset[int] = frozenset()
    rationed: frozenset[int] = frozenset()
    share: float = 0
    """Of the frames, how many may take a rationed port."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The fields of the register `scheduled`."""

    dscp: int
    visit_cycles: int
    patience_visits: int
    timeout_cycles: int


class SwitchDriver:
    """Sets up one switch and reads its counters. A refused setting raises `ValueError` and writes nothing."""

    _csig_interval_ns = 0.0

    def __init__(self, bus: RegisterBus, config: SwitchConfig) -> None:
        check_identity("switch", IDENTITY, IDENTITY.read(bus.read_register))
        self._bus = bus
        self._config = config
        self._detour_words: tuple[int, ...] = ()

    def set_routes(self, routes: Sequence[Collection[int]], hosts: Iterable[int] | None = None) -> None:
        """Give, for each host, the ports that lead to it. None at all is no route.

        Host `h` is any address whose low 16 bits are `h + 1`. With `hosts`, only their rows are written,
        and no frame may then be addressed to another.
        """
        config = self._config
        if len(routes) >= config.routes:
            raise ValueError(f"this switch can route {config.routes - 1} hosts, not {len(routes)}")
        groups = {host: routes[host] for host in (range(len(routes)) if hosts is None else hosts)}
        for host, group in {id(group): (host, group) for host, group in reversed(groups.items())}.values():
            self._check_group(host, group)
        self._detour_words, plain = (), Detour()
        self._write_route(0, (), plain)
        for host, group in groups.items():
            self._write_route(host + 1, group, plain)
        self._write(ROUTE_ROWS, rows=len(routes) + 1)

    def set_detour(self, host: int, group: Collection[int], detour: Detour) -> None:
        """Write one host's route again, with a detour. This is safe under traffic."""
        if detour.rationed and not self._config.adaptive:
            raise ValueError("this switch was built without adaptive routing, so it cannot ration ports")
        within("host", host, 0, self._config.routes - 2)
        self._check_group(host, group)
        if strays := (detour.withdrawn | detour.rationed) - set(group):
            raise ValueError(f"port {min(strays)} is not in the group of host {host}")
        if not 0 <= detour.share <= 1:
            raise ValueError(f"share must be 0 to 1, not {detour.share}")
        self._write_route(host + 1, group, detour)

    def set_salt(self, seed: int | str) -> None:
        """Salt the ECMP hash. Any two seeds, however alike, give unrelated choices of path."""
        digest = hashlib.sha256(str(seed).encode()).digest()
        self._write(HASH, salt=int.from_bytes(digest[:4], "little"))

    def set_hop_field(self, *, offset: int, width: int) -> None:
        """Choose within a route's group by these bits of the entropy value. Width 0 returns to the hash."""
        if offset + width > _ENTROPY_BITS:
            raise ValueError(
                f"a hop field of {width} bits from bit {offset} runs past bit {_ENTROPY_BITS - 1}"
            )
        self._write(HOP_FIELD, offset=offset, width=width)

    def set_srv6(self, *, enable: bool = True, locator: int = SRV6.fields["locator"].reset) -> None:
        """Forward destinations under the 32-bit `locator` by their first uSID, which is `port_usid(port)`.

        Trimming then needs a `trim_bytes` of 122, or of 146 with an SRH: see `set_queueing`.
        """
        self._write(SRV6, locator=locator, enable=enable)

    def set_adaptive(self, *, enable: bool = True, slack_bytes: int | None = None) -> None:
        """Send each frame by the least loaded port of its group that has carrier.

        Ports within `slack_bytes` of the least load, by default one longest frame, count as equal.
        """
        if self._config.adaptive:
            slack_cells = cells(self._config.max_frame_bytes if slack_bytes is None else slack_bytes)
            self._write(ADAPTIVE, enable=enable, slack_cells=slack_cells)
        elif enable:
            raise ValueError("this switch was built without adaptive routing")

    def set_queueing(
        self,
        *,
        trim_bytes: int = QUEUEING.fields["trim_bytes"].reset,
        control_burst_bytes: int = QUEUEING.fields["control_burst_cells"].reset * CELL_BYTES,
    ) -> None:
        """Set the length of a trimmed frame, and how much control may pass waiting data."""
        if trim_bytes < MIN_FRAME_BYTES:
            raise ValueError(f"trim_bytes must be at least {MIN_FRAME_BYTES}, not {trim_bytes}")
        self._write(QUEUEING, trim_bytes=trim_bytes, control_burst_cells=cells(control_burst_bytes))

    def set_port(
        self,
        port: int,
        *,
        queue_bytes: int,
        control_queue_bytes: int,
        ecn_bytes: tuple[int, int] | None = None,
        trim: bool = True,
        last_hop: bool = False,
        dither: bool = True,
        bytes_per_cycle: float | None = None,
    ) -> None:
        """Set up one output. Sizes are rounded up to whole cells.

        Marking rises from never to always between the two depths of `ecn_bytes`, and is off without them.
        `bytes_per_cycle` limits the rate on the wire: it is Gb/s x 125 / the clock in MHz.
        """
        config = self._config
        within("port", port, 0, config.ports - 1)
        for name, size in (("queue_bytes", queue_bytes), ("control_queue_bytes", control_queue_bytes)):
            if not 0 <= size <= getattr(config, name):
                raise ValueError(f"{name} must be 0 to {getattr(config, name)} on this switch, not {size}")
        self._write(
            port_register(port),
            data_limit_cells=cells(queue_bytes),
            control_limit_cells=cells(control_queue_bytes),
            dither_mask=_dither_mask(cells(queue_bytes), cells(config.max_frame_bytes)) if dither else 0,
            trim=trim,
            last_hop=last_hop,
            rate=0 if bytes_per_cycle is None else _rate(bytes_per_cycle),
            **({} if ecn_bytes is None else _ecn_fields(*ecn_bytes)),
        )

    def set_dscp_classes(self, classes: Mapping[int, int], *, trimmable: Collection[int] = ()) -> None:
        """Give DSCPs their classes, and name more that may be trimmed. All others are in class 0."""
        self._check_class(0, 0)
        for dscp in (*classes, *trimmable):
            within("a DSCP", dscp, 0, DSCPS - 1)
            self._check_class(0, classes.get(dscp, 0))
        entries = (classes.get(dscp, 0) + DSCP_TRIMMABLE * (dscp in trimmable) for dscp in range(DSCPS))
        packed = sum(entry << DSCP_ENTRY_BITS * dscp for dscp, entry in enumerate(entries))
        self._write(DSCP_CLASSES, **DSCP_CLASSES.unpack(packed))

    def set_class(
        self,
        port: int,
        number: int,
        *,
        level: int = 0,
        weight: float = 1,
        queue_bytes: int | None = None,
        lossless: Lossless | None = None,
        trim: bool = False,
        ecn_bytes: tuple[int, int] | None = None,
        ecn_probability: float = 1,
    ) -> None:
        """Set up one class at one port. Class 0 has its size, trimming and ECN depths from `set_port`.

        A higher `level` goes first, and those of one level share by `weight`, which is at least 1. The
        queue is as large as was built, unless it has `queue_bytes` or is `lossless`. Marking rises from
        never to `ecn_probability` between the two depths of `ecn_bytes`, and is certain beyond them.
        """
        config = self._config
        self._check_class(port, number)
        if number == 0 and (queue_bytes is not None or trim or ecn_bytes):
            raise ValueError("class 0 has its queue_bytes, trim and ecn_bytes from set_port")
        if lossless and number not in config.lossless:
            raise ValueError(f"class {number} was not built to be lossless")
        if lossless and (queue_bytes is not None or trim):
            raise ValueError("a lossless class has no queue_bytes and does not trim")
        if not (weight >= 1 and 0 <= ecn_probability <= 1):
            raise ValueError(
                f"weight must be at least 1 and ecn_probability 0 to 1, not {weight} and {ecn_probability}"
            )
        most_bytes = config.data_queue_cells[number] * CELL_BYTES
        if lossless:
            queue_bytes = lossless.limit_bytes(config.max_frame_bytes)
        limit_cells = cells(most_bytes if queue_bytes is None else queue_bytes)
        if not 0 <= limit_cells <= cells(most_bytes):
            raise ValueError(
                f"class {number} holds 0 to {most_bytes} bytes on this switch, not {queue_bytes}"
            )
        fields = {
            "level": level,
            "turn_bytes": round(weight * (config.max_frame_bytes + WIRE_OVERHEAD_BYTES)),
            "data_limit_cells": limit_cells,
            "dither_mask": _dither_mask(limit_cells, cells(config.max_frame_bytes)),
            "trim": trim,
            "ecn_probability": max(round(ecn_probability * ALWAYS), int(ecn_probability > 0)),
            **({} if ecn_bytes is None else _ecn_fields(*ecn_bytes)),
            **(lossless.fields(config.max_frame_bytes) if lossless else {}),
        }
        self._write(CLASS_SETTINGS, **fields)
        self._write(SET_CLASS, port=port, number=number)

    def set_pfc(
        self, *, storm_cycles: int, recovery_cycles: int, source_mac: int = PFC.fields["source_mac"].reset
    ) -> None:
        """After `storm_cycles` of pause a class ignores pauses, until `recovery_cycles` pass without one."""
        if not self._config.lossless:
            raise ValueError("this switch was built without lossless classes")
        self._write(PFC, storm_cycles=storm_cycles, recovery_cycles=recovery_cycles, source_mac=source_mac)

    def set_rules(self, rules: Sequence[Rule | None]) -> None:
        """Replace the match stage's rules. A frame gets the first that it matches. Do it while idle."""
        for register, fields in rule_writes(self._config, rules):
            self._write(register, **fields)

    def set_llr(self, llr: Llr | None, *, clock_mhz: float) -> None:
        """Protect what every port sends by link retry, or with None cease to."""
        if not self._config.llr_bytes:
            raise ValueError("this switch was built without llr_bytes")
        self._set_tick("llr", clock_mhz)
        self._write(switch_registers(self._config)["llr"], enabled=bool(llr), **(llr or Llr()).fields())

    def set_cbfc(self, cbfc: Cbfc, channels: Sequence[Channel], *, clock_mhz: float) -> None:
        """Put the lossless classes, in order, under credit flow control.

        The peer's input must hold a channel's credits and `overshoot_bytes`. To send no pause, give each
        class all that as its `xoff_bytes`, and no headroom.
        """
        if not self._config.cbfc:
            raise ValueError("this switch was built without cbfc")
        registers = cbfc.registers(channels, self._config.lossless_classes)
        registers["cbfc_last_hop"] = cbfc.fields("cbfc_last_hop")
        self._set_tick("cbfc", clock_mhz)
        for name, fields in registers.items():
            self._write(switch_registers(self._config)[name], **fields)

    def set_csig(self, *, interval_ns: float, clock_mhz: float, ethertype: int = CSIG_ETHERTYPE) -> None:
        """Do it while idle, and then `set_csig_port`. The interval is best half the fabric's round trip."""
        if not self._config.csig:
            raise ValueError("this switch was built without csig")
        exact, most = interval_ns * clock_mhz / 1000, MOST_INTERVAL_CYCLES
        if not (clock_mhz > 0 and 0.5 < exact < most + 0.5):
            raise ValueError(f"interval_ns must be 1 to {most} cycles of clock_mhz, not {exact:g}")
        cycles = round(exact)
        self._write(CSIG, ethertype=ethertype, interval_cycles=cycles - 1)
        self._csig_interval_ns = cycles * 1000 / clock_mhz

    def set_csig_port(self, port: int, *, gbps: float | None, locator: int = 0) -> None:
        """Have an output report its load on a link of that rate, or with None remove tags, as at first."""
        if not self._csig_interval_ns:
            raise ValueError("set_csig must come before set_csig_port")
        within("port", port, 0, self._config.ports - 1)
        if gbps is not None and not gbps > 0:
            raise ValueError(f"gbps must be above 0, not {gbps}")
        scale = 0
        if gbps:
            full_cells = 2 * self._csig_interval_ns * gbps / 8 / CELL_BYTES
            most = (1 << CSIG_PORT.fields["scale"].bits) - 1
            scale = min(ceil((FULL_LOAD << SCALE_SHIFT) / full_cells), most)
        self._write(CSIG_PORT, port=port, locator=locator, scale=scale)

    def _set_tick(self, option: str, clock_mhz: float) -> None:
        if not clock_mhz > 0:
            raise ValueError(f"clock_mhz must be above 0, not {clock_mhz}")
        cycles = ceil(TICK_NS * clock_mhz / 1000)
        self._write(switch_registers(self._config)[f"{option}_tick"], cycles=cycles - 1)

    def set_arn(self, neighbours: Collection[int], *, period_cycles: int) -> None:
        """Exchange routing notifications on those ports, once `set_routes` has written every host's row.

        A switch is not `idle` while a host is lost. A period of 0 silences it, and is safe under traffic.
        """
        if not self._config.arn:
            raise ValueError("this switch was built without routing notifications")
        for port in neighbours:
            within("port", port, 0, self._config.ports - 1)
        self._write(
            ARN, **ARN.unpack(sum({1 << port for port in neighbours})) | {"period_cycles": period_cycles}
        )

    def set_edges(self, hosts: Mapping[int, int], schedule: Schedule) -> None:
        """Schedule the frames of the host at each of those ports. Do it while idle, and on every leaf.

        The DSCP's class must be the last, and lossless at those ports.
        """
        edge_ports = self._config.edge_ports
        if not edge_ports:
            raise ValueError("this switch was built without edges")
        for port, host in hosts.items():
            within("an edge's port", port, 0, edge_ports - 1)
            within("host", host, 0, self._config.routes - 2)
        self._write(SCHEDULED, **vars(schedule))
        self._write(
            scheduled_block(edge_ports).registers[-1],
            **{f"row{port}": host + 1 for port, host in hosts.items()},
        )

    def counter(self, name: str) -> int:
        """One of the switch's counters. Each wraps at 32 bits."""
        return self._bus.read_register(switch_registers(self._config).counter_address(name))

    def counters(self) -> dict[str, int]:
        """Every counter, read one after another: they add up once the switch is idle."""
        return {name: self.counter(name) for name in switch_registers(self._config).counters}

    def _check_class(self, port: int, number: int) -> None:
        config = self._config
        if config.classes == 1:
            raise ValueError("this switch was built without classes")
        within("port", port, 0, config.ports - 1)
        within("a class", number, 0, config.classes - 1)

    def _check_group(self, host: int, group: Collection[int]) -> None:
        ports = self._config.ports
        if group and not 0 <= min(group) <= max(group) < ports:
            raise ValueError(f"host {host} needs ports from 0 to {ports - 1}, not {list(group)}")

    def _write_route(self, row: int, group: Collection[int], detour: Detour) -> None:
        span, words = _row_of(group if isinstance(group, range) else tuple(group), detour)
        if words != self._detour_words:
            for address, word, old in zip_longest(DETOUR.addresses, words, self._detour_words):
                if word != old:
                    self._bus.write_register(address, word)
            self._detour_words = words
        self._bus.write_register(ROUTE.offset, span | row << ROUTE.offsets["row"])

    def _write(self, register: Register, **values: int) -> None:
        for address, word in register.writes(**values):
            self._bus.write_register(address, word)


@lru_cache(1024)
def _row_of(group: Sequence[int], detour: Detour) -> tuple[int, tuple[int, ...]]:
    """`route` without its row, and the words of `detour`. The ports in the gaps of a group are withdrawn."""
    span = range(min(group, default=0), max(group, default=-1) + 1)
    masks = {"withdrawn": detour.withdrawn | set(span).difference(group), "rationed": detour.rationed}
    packed = sum(1 << low + port for kind, low in DETOUR_MASKS.items() for port in masks[kind])
    packed |= min(round(256 * detour.share), 255) << DETOUR.offsets["share"]
    words = tuple(packed >> 32 * index & 0xFFFF_FFFF for index in range(len(DETOUR.addresses)))
    return ROUTE.pack(first=span.start, count=len(span)), words


def _dither_mask(limit_cells: int, frame_cells: int) -> int:
    """The widest mask within one frame and its share of the queue, with which a frame fits an empty queue."""
    most = max(min(limit_cells // _DITHER_SHARE, limit_cells - frame_cells, frame_cells, 0xFF), 0)
    return (1 << (most + 1).bit_length() - 1) - 1


def _ecn_fields(min_bytes: int, max_bytes: int) -> dict[str, int]:
    if not 0 <= min_bytes <= max_bytes:
        raise ValueError(f"ecn_bytes must rise from 0 or more, not go from {min_bytes} to {max_bytes}")
    return {"ecn_min_cells": cells(min_bytes), "ecn_span_cells": cells(max_bytes) - cells(min_bytes)}


def _rate(bytes_per_cycle: float) -> int:
    rate = int(bytes_per_cycle * (1 << RATE_FRACTION_BITS))
    if not 0 < rate <= 0xFFFF:
        raise ValueError(f"bytes_per_cycle must be from 1/256 to below 256, not {bytes_per_cycle}")
    return rate
