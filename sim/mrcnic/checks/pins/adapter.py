"""Tells the monitor what this project's registers and rings mean. Another NIC needs another of these."""

from typing import Any, NamedTuple

from mrcnic_hw.abi.commands import TICK_NS, Op
from mrcnic_hw.abi.config import MIN_PMTU, MPR_UNIT, OWN_WORDS, WORD_PSNS, NicConfig
from mrcnic_hw.abi.congestion import BUILT_IN
from mrcnic_hw.abi.nic import NIC_REGISTERS, nic_registers
from mrcnic_hw.abi.pfc import QUANTUM_FRACTION_BITS
from mrcnic_hw.abi.transports import TRANSPORTS

from . import events
from .monitor import Monitor
from .rings import Cq, Rings, WorkRing
from .uet.transport import number_of

RING_BUS = -1
"""The `bus` of an access to a ring."""
_WORD_MASK = (1 << 32) - 1
_TIMEOUT_UNIT_NS = 1024
_CONTEXTS = ("qp_context", "qp_transport", "uet_context")
_SETTINGS = ("control", "dscp", "pfc", "uet", "llr", "cbfc")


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
        receive_blocks=config.receive_blocks,
        word_psns=WORD_PSNS,
        own_words=OWN_WORDS,
        contexts=config.contexts,
        pdcid_qps=config.qps,
        retries_links=bool(config.llr_bytes),
    )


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
        self._rings = Rings(monitor.see)
        self._keys: dict[int, int] = {}
        self._tell_settings(0)

    def see(self, event: Any) -> None:
        kind = type(event)
        if kind is events.MemoryWrite and event.bus == RING_BUS:
            self._rings.write(event)
        elif kind is events.MemoryRead and event.bus == RING_BUS:
            self._rings.read(event)
        elif kind is RegisterWrite:
            self._write_register(event)
        elif kind is RegisterAnswer:
            self._answer(event)
        else:
            self._tell(event)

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
            self._ring_doorbell(cycle, name, queue, self._fields(name)["index"])

    def _ring_doorbell(self, cycle: int, name: str, queue: int, index: int) -> None:
        if name == "send_doorbell" and (ring := self._rings.sends.get(queue)):
            self._tell(events.SendsPosted(cycle, queue, ring.total(index)))
        elif name == "receive_doorbell" and (ring := self._rings.receives.get(queue)):
            self._on_answer.append(events.ReceivesPosted(cycle, queue, ring.total(index)))
        elif name == "cq_doorbell" and (cq := self._rings.cqs.get(queue)):
            cq.consumed = index

    def _answer(self, answer: RegisterAnswer) -> None:
        while self._on_answer:
            self._tell(self._on_answer.pop()._replace(cycle=answer.cycle))

    def _tell_settings(self, cycle: int) -> None:
        control, dscp, pfc, uet, llr, cbfc = map(self._fields, _SETTINGS)
        quantum_ns = (TICK_NS << QUANTUM_FRACTION_BITS) / max(pfc["quanta_per_tick"], 1) * bool(pfc["obeyed"])
        trimmed = dscp["trimmed"], dscp["trimmed_last_hop"]
        of_uet = events.UetSettings(
            udp_port=uet["udp_port"],
            protocol=uet["protocol"],
            crc_low_first=bool(uet["crc_low_first"]),
            pmtu=MIN_PMTU << uet["pmtu_log"],
            mpr=MPR_UNIT * uet["mpr"],
            linger_ns=TICK_NS << uet["linger_log"],
            abandon_ns=TICK_NS << uet["abandon_log"],
        )
        hold_ns = TICK_NS * llr["timeout_ticks"] * llr["enabled"]
        hold_ns += TICK_NS * cbfc["probe_ticks"] * bool(self._config.cbfc)
        rest = trimmed, quantum_ns, of_uet if self._config.uet else None, hold_ns
        self._tell(events.Settings(cycle, bool(control["enabled"]), control["udp_port"], *rest))

    def _command(self, cycle: int, op: int, index: int) -> None:
        qp = index % self._config.qps
        if op == Op.SET_QP:
            self._set_qp(cycle, qp, {name: v for each in _CONTEXTS for name, v in self._fields(each).items()})
        elif op == Op.TUNE_QP:
            self._tell(events.MprChanged(cycle, qp, MPR_UNIT * self._fields("qp_tuning")["mpr"]))
        elif op == Op.SET_REGION:
            self._set_region(cycle, index % self._config.regions, self._fields("region"))
        elif op == Op.SET_CQ:
            context = self._fields("cq_context")
            self._rings.set_cq(index % self._config.cqs, Cq(context["address"], 1 << context["size_log"]))

    def _set_region(self, cycle: int, index: int, region: dict[str, int]) -> None:
        key = self._keys.pop(index, None)
        if key is not None and (key != region["key"] or not region["enabled"]):
            self._on_answer.append(events.RegionRemoved(cycle, key))
        if region["enabled"]:
            key = self._keys[index] = region["key"]
            place = region["start"], region["size"], region["bus_address"] % (1 << self._config.address_bits)
            self._tell(events.RegionAdded(cycle, key, region["pd"], *place, bool(region["remote_write"])))

    def _set_qp(self, cycle: int, qp: int, context: dict[str, int]) -> None:
        if context["send_side"]:
            self._rings.stop_sending(qp)
        if not context["enabled"]:
            self._on_answer.append(events.QpReset(cycle, qp))
            return
        if context["receive_side"]:
            self._open_receive_side(cycle, qp, context)
        if context["send_side"]:
            self._open_send_side(cycle, qp, context)
        self._rings.tell_overflows(cycle, qp)

    def _transport(self, context: dict[str, int]) -> str:
        built = dict(zip(self._config.transport_codes, self._config.transports, strict=True))
        return built.get(context["transport"], self._config.transports[-1])

    def _open_receive_side(self, cycle: int, qp: int, context: dict[str, int]) -> None:
        cq, is_uet = context["receive_cq"] % self._config.cqs, self._transport(context) == "uet"
        ring = self._rings.receives[qp] = WorkRing(cq, context["receive_rqmsn"], is_uet=is_uet)
        numbers = (
            [number_of(qp, self._config.qps)] * 2 if is_uet else (context["local_qpn"], context["remote_qpn"])
        )
        ready = events.ReadyToReceive(
            cycle,
            qp,
            transport=self._transport(context),
            number=numbers[0],
            peer_number=numbers[1],
            peer_address=context["remote_ip"].to_bytes(16)[0 if context["ipv6"] else -4 :],
            pd=context["pd"],
            psn=context["receive_psn"],
            msn=context["receive_msn"],
            rqmsn=ring.first,
            mpr=MPR_UNIT * context["receive_mpr"],
        )
        self._tell(ready)
        self._tell(events.ReceivesPosted(cycle, qp, ring.total(context["receives_posted"])))
        if is_uet and context["listens"]:
            address = context["job"], context["pid"], context["index"], context["generation"]
            self._tell(events.Listening(cycle, qp, address, context["pd"]))

    def _open_send_side(self, cycle: int, qp: int, context: dict[str, int]) -> None:
        cq, ports = context["send_cq"] % self._config.cqs, range(self._config.ports)
        ring = WorkRing(cq, context["send_msn"], context["sq_address"], 1 << context["sq_log"])
        ring.is_uet = self._transport(context) == "uet"
        self._rings.start_sending(qp, ring)
        mask = context["ports"] if TRANSPORTS[self._transport(context)].sprays else 1 << context["port"]
        ready = events.ReadyToSend(
            cycle,
            qp,
            pmtu=MIN_PMTU << context["pmtu_log"],
            timeout_ns=_TIMEOUT_UNIT_NS << context["timeout"],
            retry_linear=context["retry_linear"],
            retry_exponential=context["retry_exponential"],
            psn=context["psn_high"] * ring.is_uet << 24 | context["send_psn"],
            msn=ring.first,
            rqmsn=context["send_rqmsn"],
            mpr=MPR_UNIT * context["send_mpr"],
            dynamic_mpr=bool(context["dynamic_mpr"]),
            ports=tuple(port for port in ports if mask >> port & 1) or tuple(ports),
            paced=context["cc"] >= len(BUILT_IN),  # A plug-in may hold a QP back for reasons of its own.
            job=context["job"],
            initiator=context["initiator"],
        )
        self._tell(ready)
