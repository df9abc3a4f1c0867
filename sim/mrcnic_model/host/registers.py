"""The register space: settings, doorbells, commands and counters."""

from collections.abc import Callable
from functools import cache

from mrcnic_hw.abi.commands import CC_PROFILE, CC_PROFILES, CQ_CONTEXT, EV, QP_CONTEXT, QP_TUNING, REGION, Op
from mrcnic_hw.abi.nic import ROCE_NIC_REGISTERS, identity_of, nic_registers
from mrcnic_hw.abi.records import Access, Register
from mrcnic_model.lib.owner import Shared
from mrcnic_model.lib.settings import Fields, fields_of, qp_fields
from mrcnic_model.messages import Command

_WORD_MASK = (1 << 32) - 1


@cache
def _addresses(roce: int) -> tuple[dict[int, tuple[Register, int]], dict[int, str]]:
    """The register and first bit at each address, and the counters."""
    registers = nic_registers(roce)
    words = {
        address: (register, 32 * word)
        for register in registers
        for word, address in enumerate(register.addresses)
    }
    return words, {registers.counter_address(name): name for name in registers.counters}


class Registers:
    """An address that holds no register, or none to read, reads as 0. Writing to one does nothing."""

    def __init__(self, shared: Shared, deliver: Callable[[Command], None]) -> None:
        config = shared.config
        self.links_up = (1 << config.ports) - 1
        self.stalled = 0
        self._shared = shared
        self._stored = {register.name: register.pack() for register in ROCE_NIC_REGISTERS}
        self._words, self._counters = _addresses(config.roce)
        self._deliver = deliver
        self._commands = {
            Op.SET_QP: (QP_CONTEXT, config.qps),
            **dict.fromkeys((Op.FAIL_QP, Op.QUERY_QP), (None, config.qps)),
            Op.TUNE_QP: (QP_TUNING, config.qps),
            **dict.fromkeys((Op.SET_EV, Op.DENY_EV, Op.QUERY_EV, Op.PROBE_EV), (EV, config.qps)),
            Op.SET_REGION: (REGION, config.regions),
            Op.SET_CQ: (CQ_CONTEXT, config.cqs),
            Op.SET_CC_PROFILE: (CC_PROFILE, CC_PROFILES),
        }

    def write(self, address: int, value: int) -> None:
        if address not in self._words:
            return
        register, shift = self._words[address]
        name = register.name
        if register.access is Access.ACTION:
            self._act(name, fields_of(register, value))
        elif register.access is not Access.READ:
            self._stored[name] = self._stored[name] & ~(_WORD_MASK << shift) | value << shift
            if register.access is Access.READ_WRITE:
                setattr(self._shared, name, fields_of(register, self._stored[name]))

    def read(self, address: int) -> int:
        shared = self._shared
        if address in self._counters:
            return shared.counters[self._counters[address]] & _WORD_MASK
        if address not in self._words:
            return 0
        register, shift = self._words[address]
        if register.access is Access.READ_WRITE:
            fields = vars(getattr(shared, register.name))
        elif register.access is Access.READ:
            shown = {
                "identity": identity_of(shared.config),
                "roce_report": {"built": 1, "rate": shared.reported_rate},
                "links": {"up": self.links_up, "stalled": self.stalled},
                "report": shared.report,
                "ev_report": shared.ev_report,
                "interrupt": {"pending": shared.interrupt},
            }
            fields = shown[register.name]
        else:
            return 0
        return register.pack(**fields) >> shift & _WORD_MASK

    def _act(self, name: str, fields: Fields) -> None:
        queues, config = self._shared.queues, self._shared.config
        if name == "command":
            self._command(fields.index, fields.op)
        elif name == "acknowledge":
            self._shared.interrupt = False
        elif name == "cq_doorbell":
            queues["completions", "doorbell"].append((fields.queue % config.cqs, fields.index, fields.arm))
        elif name == "send_doorbell":
            queues["fetcher", "doorbell"].append((fields.queue % config.qps, fields.index))
        else:
            qp = fields.queue % config.qps
            self._shared.serving[qp].responder.put("doorbell", (qp, fields.index))

    def _command(self, index: int, op: int) -> None:
        if op not in self._commands:
            return
        record, rows = self._commands[Op(op)]
        argument = fields_of(record, self._stored[record.name]) if record else Fields()
        if op == Op.SET_QP:
            argument = qp_fields(self._stored["qp_context"], self._stored["qp_transport"])
        self._deliver(Command(Op(op), index % rows, argument))
