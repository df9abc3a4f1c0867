"""The link options that a NIC and a switch have alike. They stand between its core and its MACs."""

from mrcnic_hw.abi.blocks import RegisterMap

from .cbfc import Core, Credits
from .llr import Retry


class Ends:
    """Each list has an entry for each port, or none. The core's model sees only what they let through."""

    def __init__(self, ports: int, registers: RegisterMap, counters: dict[str, int], core: Core) -> None:
        blocks = (block for name, block in registers.blocks.items() if name in ("llr", "cbfc"))
        self._registers = {each.offset: each for block in blocks for each in block.registers[1:]}
        self._fields = fields = {each.name: each.unpack(each.pack()) for each in self._registers.values()}
        self.retries = [Retry(fields["llr"], counters) for _ in range(ports) if "llr" in fields]
        self.credits = [Credits(port, core, fields, counters) for port in range(ports) if "cbfc" in fields]

    def __bool__(self) -> bool:
        return bool(self._registers)

    def write_register(self, address: int, value: int) -> None:
        """Each of theirs is one word."""
        if register := self._registers.get(address):
            self._fields[register.name].update(register.unpack(value))
