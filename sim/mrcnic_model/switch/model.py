"""A switch's decisions: admission at each input and departure at each output."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf

from mrcnic_hw.abi.classes import (
    CLASS_SETTINGS,
    DSCP_ENTRY_BITS,
    DSCP_TRIMMABLE,
    DSCPS,
    SET_CLASS,
    class_counter,
)
from mrcnic_hw.abi.csig import CSIG_PORT
from mrcnic_hw.abi.records import Access, Register
from mrcnic_hw.abi.scheduled import Kind
from mrcnic_hw.abi.switch import (
    CELL_BYTES,
    MIN_FRAME_BYTES,
    ROUTE,
    SwitchConfig,
    cells,
    port_register,
    switch_registers,
)
from mrcnic_model.link.ends import Ends
from mrcnic_model.wire import BadFrame
from mrcnic_model.wire.frame import Frame
from mrcnic_model.wire.outermost import Header, read_header
from mrcnic_model.wire.scheduled import Tag

from .arn import Heard, Notifier
from .balancer import Balancer, Detour
from .classes import ClassOutput, CreditedClasses
from .csig import Stamper
from .frames import ecmp_hash, first_usid, marked, popped, trimmed
from .pauses import Pause, read_pause
from .ports import INPUT_CONSTANT, Draws, Output, Queue, Queued
from .rules import NO_RULE, RuleTable, Verdict
from .scheduled import Edge, EdgeSettings

_WORD_MASK = 0xFFFFFFFF
_USID_MASK = 0xFFFF
_ECN_CAPABLE = (1, 2)


@dataclass(slots=True)
class _Row:
    first: int
    count: int
    allowed: int
    """A bit for each port of the group that is not withdrawn."""
    detour: Detour


@lru_cache(1024)
def _row(first: int, count: int, detour: Detour) -> _Row:
    """A table has many rows, and few that differ."""
    return _Row(first, count, (1 << count) - 1 << first & ~detour.withdrawn, detour)


_NO_ROUTE = _row(0, 0, Detour())


class SwitchModel:
    """Whoever drives it decides when things happen.

    After `admit` it must `charge` and then `store` the result, and after `depart` it must `release` it.
    If the result is a `Pause`, it must `apply` it, and if it is `Heard` give it to the `notifier`.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        self._ports, self._max_frame_bytes = config.ports, config.max_frame_bytes
        self._has_balancer, self._has_rules = bool(config.adaptive), bool(config.rules)
        self.counters = dict.fromkeys(switch_registers(config).counters, 0)
        ports = range(config.ports)
        self.class_outputs = [ClassOutput(p, config, self.counters) for p in ports if config.classes > 1]
        self.outputs: list[Output] = [*self.class_outputs] or [Output(port, config) for port in ports]
        self._timers = [timer for output in self.class_outputs for timer in output.timers.values()]
        self._dscp_entries = [(0, False)] * DSCPS
        self._draws = [Draws(INPUT_CONSTANT + port) for port in range(config.ports)]
        self._stamper = Stamper(config.ports, self.counters) if config.csig else None
        self.balancer = Balancer(self.outputs)
        self._rules = RuleTable(config, self.counters)
        self.notifier = Notifier(config, lambda row: self._row_at(row).allowed)
        self._edge_settings = EdgeSettings()
        self.edges = [
            Edge(port, config, self._edge_settings, self.counters) for port in range(config.edge_ports)
        ]
        self._adapting, self._detour = False, Detour()
        self.links_up = (1 << config.ports) - 1
        """A bit for each port that has carrier."""
        self._routes = [_NO_ROUTE] * config.routes
        self._output_of = {port_register(port): output for port, output in enumerate(self.outputs)}
        self._map = switch_registers(config)
        self.ends = Ends(config.ports, self._map, self.counters, CreditedClasses(config, self.class_outputs))
        self._values = {register: register.pack() for register in self._map}
        for register in self._map:
            self._apply(register)

    def is_port_register(self, address: int) -> bool:
        found = self._map.locate(address)
        return found is not None and found[0] in (SET_CLASS, CLASS_SETTINGS, CSIG_PORT, *self._output_of)

    def write_register(self, address: int, value: int) -> None:
        self.ends.write_register(address, value)
        if address == ROUTE.offset:
            route = ROUTE.unpack(value)
            if route["row"] < self.config.routes:
                self._routes[route["row"]] = _row(route["first"], route["count"], self._detour)
        elif address == SET_CLASS.offset:
            port, number = SET_CLASS.unpack(value).values()
            if port < len(self.class_outputs) and number < self.config.classes:
                fields = CLASS_SETTINGS.unpack(self._values[CLASS_SETTINGS])
                self.class_outputs[port].configure_class(number, fields)
        elif (found := self._map.locate(address)) and found[0].access is not Access.CONSTANT:
            register, word, _ = found
            packed = self._values[register] & ~(_WORD_MASK << 32 * word) | value << 32 * word
            self._values[register] = register.pack(**register.unpack(packed))
            self._apply(register)

    def read_register(self, address: int) -> int:
        if (found := self._map.locate(address)) and found[0].access in (Access.READ_WRITE, Access.CONSTANT):
            return self._values[found[0]] >> 32 * found[1] & _WORD_MASK
        counter = self._map.counter_at.get(address)
        return self.counters[counter] & _WORD_MASK if counter else 0

    def _apply(self, register: Register) -> None:
        name, fields = register.name, register.unpack(self._values[register])
        self._edge_settings.configure(name, fields, self.config.routes)
        if name == "route_rows":
            self._route_rows = min(fields["rows"], self.config.routes)
        elif name == "hash":
            self._salt = fields["salt"]
        elif name == "hop_field":
            self._hop_offset, self._hop_mask = fields["offset"], (1 << fields["width"]) - 1
        elif name == "srv6":
            self._locator = fields["locator"].to_bytes(4) if fields["enable"] else None
            self._first_usid = fields["first_usid"]
        elif self._stamper and name in ("csig", "csig_port"):
            self._stamper.configure(name, fields)
        elif name == "adaptive":
            self._adapting, self.balancer.slack_cells = bool(fields["enable"]), fields["slack_cells"]
        elif name == "detour":
            self._detour = Detour.unpack(self._values[register])
        elif name == "dscp":
            self._trimmed_dscps = (fields["trimmed"], fields["trimmed_last_hop"])
            control_dscps = fields["control"], *self._trimmed_dscps
            self._is_control = [dscp in control_dscps for dscp in range(DSCPS)]
            self._trimmable_dscps = (fields["trimmable"], fields["retransmission"])
        elif name == "queueing":
            self._trim_bytes = max(MIN_FRAME_BYTES, fields["trim_bytes"])
            self._control_burst_cells = fields["control_burst_cells"]
        elif name == "dscp_classes":
            for dscp in range(DSCPS):
                entry = self._values[register] >> DSCP_ENTRY_BITS * dscp & (1 << DSCP_ENTRY_BITS) - 1
                trimmable, number = divmod(entry, DSCP_TRIMMABLE)
                self._dscp_entries[dscp] = number if number < self.config.classes else 0, bool(trimmable)
        elif name == "pfc":
            self._source_mac = fields["source_mac"]
            for timer in self._timers:
                timer.storm_cycles = fields["storm_cycles"] or inf
                timer.recovery_cycles = max(fields["recovery_cycles"], 1)
        elif name == "arn":
            self.notifier.configure(fields)
        elif name == "extractors" or "hashed" in fields:
            self._rules.configure(name, fields)
        elif output := self._output_of.get(register):
            output.configure(fields)

    def admit(self, port: int, frame: bytes) -> Queued | Pause | Heard | None:
        """Route a frame from that input, and queue, trim or drop it."""
        return self.take(port, Frame(frame))

    def take(self, port: int, frame: Frame) -> Queued | Pause | Heard | None:
        """As `admit`."""
        counters, csig, bad = self.counters, None, isinstance(frame.head, BadFrame)
        if self._has_balancer:
            self.balancer.step(port)
        if self._stamper is not None:
            frame, csig = self._stamper.strip(frame)
        verdict = self._rules.match(port, frame) if self._has_rules else NO_RULE
        outcome, queued = self._decide(port, frame, self._draws[port].next() >> 8, verdict)
        counters["frames_in"] += 1
        counters[outcome] += 1
        if csig is not None and isinstance(queued, Queued):
            queued.csig = csig._replace(frozen=1) if outcome == "trimmed" else csig
        if bad:
            counters["mac_errors"] += 1
            if isinstance(queued, Queued):
                queued.bad = True
        return queued

    def _decide(
        self, source: int, frame: Frame, draw: int, verdict: Verdict
    ) -> tuple[str, Queued | Pause | Heard | None]:
        if frame.size < MIN_FRAME_BYTES:
            return "dropped_runt", None
        if (header := frame.header) is None:
            header = frame.header = read_header(frame.head)
            if header is None:
                return self._heed(source, bytes(frame))
        if header.size > self._max_frame_bytes:
            return "dropped_giant", None
        if verdict.drop:
            return "dropped_by_rule", None
        if verdict.key is not None:
            header = replace(header, source_port=verdict.key, destination_port=0, label=0)
        if self._locator is not None and (usid := first_usid(frame.head, self._locator)) is not None:
            port = usid - self._first_usid & _USID_MASK
            if port >= self._ports:
                return "dropped_unknown_usid", None
            frame = Frame(popped(frame.head), frame.tail)
        elif (port := self._route(header, Tag.of(frame.head) if self.edges else None)) < 0:
            return "dropped_unroutable", None
        if header.size < frame.size:
            frame = Frame(frame.first(header.size))
        return self._enqueue(source, frame, header, port, draw, verdict)

    def _heed(self, source: int, frame: bytes) -> tuple[str, Queued | Pause | Heard | None]:
        """A frame that is not IP."""
        sound = len(frame) == MIN_FRAME_BYTES and not isinstance(frame, BadFrame)
        if self._timers and sound and (quanta := read_pause(frame)) is not None:
            return "pause_frames_in", self.class_outputs[source].heed(quanta)
        if sound and (heard := self.notifier.read(source, frame)):
            return "arn_frames_in", heard
        return "dropped_not_ip", None

    def _enqueue(
        self, source: int, frame: Frame, header: Header, port: int, draw: int, verdict: Verdict
    ) -> tuple[str, Queued | Pause | Heard | None]:
        output, dscp, charge = self.outputs[port], header.dscp, -(-header.size // CELL_BYTES)
        control = output.control
        if self._is_control[dscp]:
            if control.depth + charge > control.limit:
                return "dropped_control_full", None
            return "forwarded", Queued(frame, header, port, control, charge)
        number, trimmable = self._dscp_entries[dscp]
        if verdict.traffic_class is not None:
            number = verdict.traffic_class
        data = output.classes[number]
        account = self.class_outputs[source].accounts.get(number) if number else None
        if account is not None and account.lossless:
            fits = account.held + charge <= account.limit
        else:
            fits = data.depth + charge + (draw & data.dither_mask) <= data.limit
        if fits:
            return "forwarded", Queued(frame, header, port, data, charge, account)
        self._count(data, "overflows")
        if account is not None and account.lossless:
            return "dropped_headroom_full", None
        if not (data.trim and (trimmable or dscp in self._trimmable_dscps)):
            return "dropped_data_full", None
        size = min(header.size, self._trim_bytes)
        if control.depth + cells(size) > control.limit:
            return "dropped_control_full", None
        cut = trimmed(frame.first(size), header, size, self._trimmed_dscps[output.last_hop])
        return "trimmed", Queued(Frame(cut), header, port, control, cells(size))

    def _row_at(self, row: int) -> _Row:
        return self._routes[row] if row < self._route_rows else _NO_ROUTE

    def _route(self, header: Header, tag: Tag | None) -> int:
        """The output, or -1 if there is none."""
        row = self._row_at(header.row)
        first, count = row.first, row.count
        if self._hop_mask and (hop := header.entropy >> self._hop_offset & self._hop_mask) < count:
            return first + hop if first + hop < self._ports else -1
        live = row.allowed & self.links_up
        if avoided := self.notifier.avoided:
            live = live & ~avoided.get(header.row, 0) or live
        if not live & live - 1:
            return live.bit_length() - 1
        if self._adapting:
            return self.balancer.choose(range(first, first + count), live, row.detour)
        fraction, second_fraction = ecmp_hash(header, self._salt)
        port = first + (fraction * count >> 16)
        if tag is not None and tag.kind is Kind.DATA:
            second_fraction = tag.turn << 8
        elif live >> port & 1:
            return port
        others = [each for each in range(first, first + count) if live >> each & 1]
        return others[second_fraction * len(others) >> 16]

    def depart(self, port: int, now: float = 0) -> Queued | None:
        """That output's next frame in this cycle, marked if need be, or None if it has none to send."""
        output = self.outputs[port]
        queued = output.take(self._control_burst_cells, now)
        if queued is None:
            return None
        queue, drawn = queued.queue, output.draws.next()
        if queued.bad:
            return queued
        self.counters["frames_out"] += 1
        if queue.depth - queued.cells > queue.ecn_min_cells and queue.traffic_class is not None:
            self._mark(queued, drawn)
        if self._stamper is not None:
            self._stamper.stamp(queued, now)
        return queued

    def _mark(self, queued: Queued, drawn: int) -> None:
        """Its queue is past the depth at which marking begins."""
        queue, frame = queued.queue, queued.carried
        share = drawn >> 8 if drawn & 0xFF < queue.ecn_probability else 256
        threshold = queue.ecn_min_cells + (share * queue.ecn_span_cells >> 8)
        if queue.depth - queued.cells > threshold and queued.header.ecn in _ECN_CAPABLE:
            queued.carried = Frame(marked(frame.head, queued.header), frame.tail)
            self.counters["ecn_marked"] += 1
            self._count(queue, "ecn_marked")

    def pause_due(self, port: int, now: float) -> bool:
        """Whether that port must send a pause frame before anything departs."""
        return bool(self._timers) and self.class_outputs[port].pause_due(now)

    def pause(self, port: int, now: float) -> bytes:
        """Begin the pause frame that is due."""
        return self.class_outputs[port].tell(self._source_mac, now)

    def advance(self, now: float) -> None:
        """Bring the counters of the pause timers up to this cycle."""
        for timer in self._timers:
            timer.advance(now)

    def _count(self, queue: Queue, kind: str) -> None:
        if self.class_outputs and queue.traffic_class is not None:
            self.counters[class_counter(queue.traffic_class, kind)] += 1
