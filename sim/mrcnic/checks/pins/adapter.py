"""Tells the monitor what this project's registers and rings mean. Another NIC needs another of these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from mrcnic_hw.abi.commands import TICK_NS, Op
from mrcnic_hw.abi.config import MIN_PMTU, MPR_UNIT, NicConfig
from mrcnic_hw.abi.congestion import BUILT_IN
from mrcnic_hw.abi.nic import NIC_REGISTERS, nic_registers
from mrcnic_hw.abi.rings import CQE, INDEX_BITS, SEND_WQE, Event, Status, WorkOpcode
from mrcnic_hw.abi.roce import QUANTUM_FRACTION_BITS

from . import events
from .frames import nearest
from .monitor import Monitor

RING_BUS = -1
"""The `bus` of an access to a ring."""
_INDEX_MASK = (1 << INDEX_BITS) - 1
_WORD_MASK = (1 << 32) - 1
_TIMEOUT_UNIT_NS = 1024
_SETTINGS = ("control", "dscp", "pfc")


class RegisterWrite(NamedTuple):
    """In the cycle in which it is first offered."""

    cycle: int
    address: int
    value: int


class RegisterAnswer(NamedTuple):
    """The response to the last `RegisterWrite`."""

    cycle: int


def described(name: str, config: NicConfig, cycle_ns: float) -> events.Nic:
    return events.Nic(
        name=name,
        cycle_ns=cycle_ns,
        ports=config.ports,
        burst_bytes=min(4096, 256 * config.data_bytes),
        buffer_bytes=config.lane_bytes,
        buffer_packets=max(config.lane_packets, 4),
        latency_cycles=512 + 4 * config.qps + config.mpr,
        packet_cycles=64,
        pacing_ns=70e6,  # A packet at the lowest rate, or several of the longest pauses.
    )


@dataclass
class _Ring:
    """Its entries are counted from its first index, without wrapping."""

    cq: int
    first: int
    address: int = 0
    entries: int = 1
    posted: int = 0
    fetched: int = 0
    completed: int = 0

    def post(self, index: int) -> int:
        self.posted = self.completed + (index - self.first - self.completed & _INDEX_MASK)
        return self.posted

    @property
    def next_address(self) -> int:
        return self.address + (self.first + self.fetched) % self.entries * SEND_WQE.size_bytes


@dataclass
class _Cq:
    address: int
    entries: int
    produced: int = 0
    consumed: int = 0
    overflowed: bool = False
    """Or may have, since it has been full."""

    @property
    def next_address(self) -> int:
        return self.address + self.produced % self.entries * CQE.size_bytes


class Adapter:
    """Call `see` with all that the pins show. It passes that on, with what it means.

    What a register write allows counts from its start, and what it forbids from its answer.
    """

    def __init__(self, monitor: Monitor, config: NicConfig) -> None:
        self.finish = monitor.finish
        self._tell, self._config = monitor.see, config
        self._map = nic_registers(config)
        self._values = {register.name: register.pack() for register in (*NIC_REGISTERS, *self._map)}
        self._on_answer: list[Any] = []
        self._sends: dict[int, _Ring] = {}
        self._receives: dict[int, _Ring] = {}
        self._fetching: dict[int, int] = {}
        """The QP whose next WQE lies at each address."""
        self._producing: dict[int, _Cq] = {}
        """The CQ whose next entry belongs at each address."""
        self._keys: dict[int, int] = {}
        self._cqs: dict[int, _Cq] = {}
        self._handlers: dict[type, Callable[[Any], None]] = {
            RegisterWrite: self._write_register,
            RegisterAnswer: self._answer,
            events.MemoryRead: self._read,
            events.MemoryWrite: self._write,
        }
        self._tell_settings(0)

    def see(self, event: Any) -> None:
        self._handlers.get(type(event), self._tell)(event)

    def _fields(self, name: str) -> dict[str, int]:
        return NIC_REGISTERS[name].unpack(self._values[name])

    def _write_register(self, write: RegisterWrite) -> None:
        if not (found := self._map.locate(write.address)):
            return
        name, shift, queue, cycle = found[0].name, 32 * found[1], found[2], write.cycle
        self._values[name] = self._values[name] & ~(_WORD_MASK << shift) | write.value << shift
        if name in _SETTINGS:
            self._tell_settings(cycle)
        elif name == "command":
            self._command(cycle, **self._fields(name))
        elif name.endswith("_doorbell"):
            index = self._fields(name)["index"]
            if name == "send_doorbell" and queue in self._sends:
                self._tell(events.SendsPosted(cycle, queue, self._sends[queue].post(index)))
            elif name == "receive_doorbell" and queue in self._receives:
                self._on_answer.append(events.ReceivesPosted(cycle, queue, self._receives[queue].post(index)))
            elif name == "cq_doorbell" and (cq := self._cqs.get(queue)):
                cq.consumed = index

    def _answer(self, answer: RegisterAnswer) -> None:
        while self._on_answer:
            self._tell(self._on_answer.pop()._replace(cycle=answer.cycle))

    def _tell_settings(self, cycle: int) -> None:
        control, dscp, pfc = map(self._fields, _SETTINGS)
        quantum_ns = (TICK_NS << QUANTUM_FRACTION_BITS) / max(pfc["quanta_per_tick"], 1) * bool(pfc["obeyed"])
        trimmed = dscp["trimmed"], dscp["trimmed_last_hop"]
        self._tell(events.Settings(cycle, bool(control["enabled"]), control["udp_port"], trimmed, quantum_ns))

    def _command(self, cycle: int, op: int, index: int) -> None:
        qp = index % self._config.qps
        if op == Op.SET_QP:
            self._set_qp(cycle, qp, self._fields("qp_context") | self._fields("qp_transport"))
        elif op == Op.TUNE_QP:
            self._tell(events.MprChanged(cycle, qp, MPR_UNIT * self._fields("qp_tuning")["mpr"]))
        elif op == Op.SET_REGION:
            self._set_region(cycle, index % self._config.regions, self._fields("region"))
        elif op == Op.SET_CQ:
            self._set_cq(index % self._config.cqs, self._fields("cq_context"))

    def _set_cq(self, index: int, context: dict[str, int]) -> None:
        if (old := self._cqs.get(index)) and self._producing.get(old.next_address) is old:
            del self._producing[old.next_address]
        cq = self._cqs[index] = _Cq(context["address"], 1 << context["size_log"])
        self._producing[cq.address] = cq

    def _set_region(self, cycle: int, index: int, region: dict[str, int]) -> None:
        if (key := self._keys.pop(index, None)) is not None and not (
            region["enabled"] and key == region["key"]
        ):
            self._on_answer.append(events.RegionRemoved(cycle, key))
        if region["enabled"]:
            key = self._keys[index] = region["key"]
            place = region["start"], region["size"], region["bus_address"] % (1 << self._config.address_bits)
            self._tell(events.RegionAdded(cycle, key, region["pd"], *place, bool(region["remote_write"])))

    def _set_qp(self, cycle: int, qp: int, context: dict[str, int]) -> None:
        if (
            context["send_side"]
            and (ring := self._sends.get(qp))
            and self._fetching.get(ring.next_address) == qp
        ):
            del self._fetching[ring.next_address]
        if not context["enabled"]:
            self._on_answer.append(events.QpReset(cycle, qp))
            return
        if context["receive_side"]:
            self._open_receive_side(cycle, qp, context)
        if context["send_side"]:
            self._open_send_side(cycle, qp, context)
        self._tell_overflows(cycle, qp)

    def _transport(self, context: dict[str, int]) -> str:
        built = dict(zip(self._config.transport_codes, self._config.transports, strict=True))
        return built.get(context["transport"], self._config.transports[-1])

    def _open_receive_side(self, cycle: int, qp: int, context: dict[str, int]) -> None:
        ring = self._receives[qp] = _Ring(context["receive_cq"] % self._config.cqs, context["receive_rqmsn"])
        transport = self._transport(context)
        ready = events.ReadyToReceive(
            cycle,
            qp,
            transport=transport,
            number=context["local_qpn"],
            peer_number=context["remote_qpn"],
            peer_address=context["remote_ip"].to_bytes(16)[0 if context["ipv6"] else -4 :],
            pd=context["pd"],
            psn=context["receive_psn"],
            msn=1 if transport == "rc" else context["receive_msn"],
            rqmsn=ring.first,
            mpr=MPR_UNIT * context["receive_mpr"],
        )
        self._tell(ready)
        self._tell(events.ReceivesPosted(cycle, qp, ring.post(context["receives_posted"])))

    def _open_send_side(self, cycle: int, qp: int, context: dict[str, int]) -> None:
        cq, ports = context["send_cq"] % self._config.cqs, range(self._config.ports)
        ring = self._sends[qp] = _Ring(cq, context["send_msn"], context["sq_address"], 1 << context["sq_log"])
        self._fetching[ring.next_address] = qp
        mask = 1 << context["port"] if self._transport(context) == "rc" else context["ports"]
        ready = events.ReadyToSend(
            cycle,
            qp,
            pmtu=MIN_PMTU << context["pmtu_log"],
            timeout_ns=_TIMEOUT_UNIT_NS << context["timeout"],
            retry_linear=context["retry_linear"],
            retry_exponential=context["retry_exponential"],
            psn=context["send_psn"],
            msn=ring.first,
            rqmsn=context["send_rqmsn"],
            mpr=MPR_UNIT * context["send_mpr"],
            dynamic_mpr=bool(context["dynamic_mpr"]),
            ports=tuple(port for port in ports if mask >> port & 1) or tuple(ports),
            paced=context["cc"] >= len(BUILT_IN),  # A plug-in may hold a QP back for reasons of its own.
        )
        self._tell(ready)

    def _read(self, read: events.MemoryRead) -> None:
        if read.bus != RING_BUS:
            return self._tell(read)
        for at in range(0, len(read.data), SEND_WQE.size_bytes):
            if (qp := self._fetching.pop(read.address + at, None)) is None:
                return
            wqe, ring = SEND_WQE.from_bytes(read.data[at : at + SEND_WQE.size_bytes]), self._sends[qp]
            ring.fetched += 1
            self._fetching[ring.next_address] = qp
            places = wqe["local_key"], wqe["local_address"], wqe["remote_key"], wqe["remote_address"]
            immediate = wqe["immediate"] if wqe["opcode"] == WorkOpcode.WRITE_IMMEDIATE else None
            self._tell(
                events.WorkRequest(read.cycle, qp, wqe["length"], *places, immediate, bool(wqe["signaled"]))
            )

    def _write(self, write: events.MemoryWrite) -> None:
        """One that is not at the end of a CQ is taken for payload, and so found to be astray."""
        if write.bus != RING_BUS:
            return self._tell(write)
        for at in range(0, len(write.data), CQE.size_bytes):
            if not (cq := self._producing.pop(write.address + at, None)):
                return self._tell(write)
            cq.produced += 1
            self._producing[cq.next_address] = cq
            entry = CQE.from_bytes(write.data[at : at + CQE.size_bytes])
            if cq.produced - cq.consumed & _INDEX_MASK >= cq.entries:
                self._overflow(write.cycle, cq)
            if entry["event"] == Event.CQ_OVERFLOW and entry["immediate"] in self._cqs:
                self._overflow(write.cycle, self._cqs[entry["immediate"]])
            elif not entry["event"]:
                self._complete(write.cycle, entry)

    def _complete(self, cycle: int, entry: dict[str, int]) -> None:
        qp, receive = entry["qp"], bool(entry["receive"])
        if ring := (self._receives if receive else self._sends).get(qp):
            number = nearest(entry["index"] - ring.first, ring.completed, _INDEX_MASK)
            ring.completed, ok = number + 1, entry["status"] == Status.OK
            self._tell(events.Completion(cycle, qp, receive, number, ok, entry["length"], entry["immediate"]))

    def _overflow(self, cycle: int, cq: _Cq) -> None:
        if not cq.overflowed:
            cq.overflowed = True
            for qp in self._receives:
                self._tell_overflows(cycle, qp)

    def _tell_overflows(self, cycle: int, qp: int) -> None:
        cqs = (self._cqs.get(rings[qp].cq) for rings in (self._sends, self._receives) if qp in rings)
        if any(cq and cq.overflowed for cq in cqs):
            self._tell(events.CompletionsLost(cycle, qp))
