"""The register space: settings, doorbells, commands and counters."""

from collections.abc import Callable, Sequence

from mrcnic_hw.abi.commands import CC_PROFILES, CQ_CONTEXT, EV, QP_CONTEXT, QP_TUNING, REGION, Op
from mrcnic_hw.abi.controllers import profile_register, slots_of
from mrcnic_hw.abi.nic import NIC_REGISTERS, identity_of, nic_registers
from mrcnic_hw.abi.records import Access, Register
from mrcnic_model.lib.owner import Shared
from mrcnic_model.lib.settings import Fields, fields_of, joined_fields
from mrcnic_model.messages import Command

_WORD_MASK = (1 << 32) - 1
_OPS = {int(op): op for op in Op}


class Registers:
    """An address that holds no register, or none to read, reads as 0. Writing to one does nothing."""

    def __init__(
        self, shared: Shared, contexts: Sequence[Register], deliver: Callable[[Command], None]
    ) -> None:
        config = shared.config
        self.links_up = (1 << config.ports) - 1
        self.stalled = 0
        self._shared = shared
        self._map = nic_registers(config)
        self._stored = {register.name: register.pack() for register in (*NIC_REGISTERS, *self._map)}
        self._contexts, self._deliver = (QP_CONTEXT, *contexts), deliver
        self._context: Fields | None = None
        """The argument of `SET_QP`, until a register is written."""
        self._commands: dict[int, tuple[Register | None, int]] = {
            Op.SET_QP: (QP_CONTEXT, config.qps),
            **dict.fromkeys((Op.FAIL_QP, Op.QUERY_QP), (None, config.qps)),
            Op.TUNE_QP: (QP_TUNING, config.qps),
            **dict.fromkeys(
                (Op.SET_EV, Op.SET_ROUTE, Op.DENY_EV, Op.QUERY_EV, Op.PROBE_EV), (EV, config.qps)
            ),
            Op.SET_REGION: (REGION, config.regions),
            Op.SET_CQ: (CQ_CONTEXT, config.cqs),
        }
        self._profiles = {slot: profile_register(name, slot) for name, slot in slots_of(config).items()}

    def write(self, address: int, value: int) -> None:
        if not (found := self._map.locate(address)):
            return
        register, word, queue = found
        name, shift = register.name, 32 * word
        if register.access is Access.ACTION:
            self._act(name, queue, fields_of(register, value))
        elif register.access in (Access.WRITE, Access.READ_WRITE):
            self._context = None
            self._stored[name] = self._stored[name] & ~(_WORD_MASK << shift) | value << shift
            if register.access is Access.READ_WRITE:
                self._shared.store(name, fields_of(register, self._stored[name]))

    def read(self, address: int) -> int:
        shared = self._shared
        if address in self._map.counter_at:
            return shared.counters[self._map.counter_at[address]] & _WORD_MASK
        if not (found := self._map.locate(address)):
            return 0
        register, word, _ = found
        if register.access is Access.READ_WRITE:
            fields = vars(getattr(shared.registers, register.name))
        elif register.access is Access.READ:
            shown = {
                "identity": identity_of(shared.config),
                "links": {"up": self.links_up, "stalled": self.stalled},
                "ev_report": shared.ev_report,
                "interrupt": {"pending": shared.interrupt},
            }
            reported = {name: value for name, value in shared.report.items() if name in register.fields}
            fields = shown.get(register.name, reported)
            if register.name.endswith("_sizes"):
                sizes = {name: getattr(shared.config, name.removesuffix("_log")) for name in register.fields}
                fields = {name: size.bit_length() - 1 for name, size in sizes.items()}
        elif register.access is Access.CONSTANT:
            fields = {}
        else:
            return 0
        return register.writes(**fields)[word][1]

    def _act(self, name: str, queue: int, fields: Fields) -> None:
        queues = self._shared.queues
        if name == "command":
            self._command(fields.index, fields.op)
        elif name == "acknowledge":
            self._shared.interrupt = False
        elif name == "cq_doorbell":
            queues["completions", "doorbell"].append((queue, fields.index, fields.arm))
        elif name == "send_doorbell":
            queues["fetcher", "doorbell"].append((queue, fields.index))
        else:
            self._shared.serving[queue].doors["doorbell"].append((queue, fields.index))

    def _command(self, index: int, op: int) -> None:
        if op == Op.SET_CC_PROFILE and (profile := self._profiles.get(index // CC_PROFILES)):
            self._deliver(Command(Op.SET_CC_PROFILE, index, fields_of(profile, self._stored[profile.name])))
        if op not in self._commands:
            return
        record, rows = self._commands[op]
        if op == Op.SET_QP:
            if self._context is None:
                self._context = joined_fields(*((each, self._stored[each.name]) for each in self._contexts))
            argument = self._context
        else:
            argument = fields_of(record, self._stored[record.name]) if record else Fields()
        self._deliver(Command(_OPS[op], index % rows, argument))
