"""How a device's registers are laid out: its core's, and a block for each option that it has."""

from collections.abc import Iterator, Mapping, Sequence

from mrcnic_hw.abi.records import (
    ADDRESS_BITS,
    COUNTER_BASE,
    QUEUE_STRIDE_LOG,
    WORD_BYTES,
    Access,
    Doorbell,
    Field,
    Register,
    checksum,
)

CONTROLLER_BLOCKS = range(0x400, 0x800, 0x80)
"""By slot."""
OPTION_BLOCKS = range(0x1000, 0x2000, 0x100)
OPTIONS = dict(zip(("mrc", "rc", "uet", "vlan", "pfc", "llr", "cbfc", "csig"), OPTION_BLOCKS, strict=False))
"""The place of each. Some are only reserved."""


class Block:
    """The registers of one transport, controller or option. Its last quarter holds its counters.

    Its first word reads as `id`, which does not depend on its place, and as 0 in a device that lacks it.
    A switch's block gives its own `size` in bytes.
    """

    def __init__(
        self,
        name: str,
        offset: int,
        *registers: Register,
        counters: Mapping[str, str] | None = None,
        size: int | None = None,
    ) -> None:
        holder = "NIC" if size is None else "switch"
        size = size or (CONTROLLER_BLOCKS if offset in CONTROLLER_BLOCKS else OPTION_BLOCKS).step
        self.name, self.offset, self.counters = name, offset, dict(counters or {})
        self.counter_base = offset + size * 3 // 4
        room = range(offset + WORD_BYTES, self.counter_base)
        fits = all(address in room for each in registers for address in each.addresses)
        if not fits or len(self.counters) * WORD_BYTES > size // 4:
            raise ValueError(
                f"{name} has room for {8 * len(room)} bits of registers and {size // 16} counters"
            )
        self.id = checksum(registers, [name, *self.counters], offset)
        field = Field("id", 16, "A checksum of the block's name and layout.", self.id)
        doc = f"A {holder} without `{name}` reads 0."
        first = Register(f"{name}_block", offset, Access.CONSTANT, doc, field)
        self.registers = (first, *registers)


class RegisterMap:
    """A device's registers, and its counters: 32-bit words that wrap, the core's from `COUNTER_BASE`.

    `queues` has the number of each kind of queue that has doorbells.
    """

    def __init__(
        self,
        name: str,
        registers: Sequence[Register],
        counters: Mapping[str, str],
        blocks: Sequence[Block] = (),
        queues: Mapping[str, int] | None = None,
    ) -> None:
        registers = [*registers, *(each for block in blocks for each in block.registers)]
        banks = {COUNTER_BASE: counters} | {block.counter_base: block.counters for block in blocks}
        self.name, self.blocks, self.queues = name, {block.name: block for block in blocks}, queues or {}
        self.registers = {register.name: register for register in registers}
        self.counters = {counter: doc for bank in banks.values() for counter, doc in bank.items()}
        self.counter_spans = [
            range(base, base + WORD_BYTES * len(bank), WORD_BYTES) for base, bank in banks.items() if bank
        ]
        addresses = [address for span in self.counter_spans for address in span]
        self._words = {at: (each, word) for each in registers for word, at in enumerate(each.addresses)}
        if len({*self._words, *addresses}) != sum(each.words for each in registers) + len(self.counters):
            raise ValueError(f"the registers of {name} overlap each other or the counters")
        self.counter_at = dict(zip(addresses, self.counters, strict=True))
        self._counter_addresses = dict(zip(self.counters, addresses, strict=True))
        self.address_bits = (
            QUEUE_STRIDE_LOG + (max(queues.values()) - 1).bit_length() if queues else ADDRESS_BITS
        )

    def __iter__(self) -> Iterator[Register]:
        return iter(self.registers.values())

    def __getitem__(self, name: str) -> Register:
        return self.registers[name]

    def counter_address(self, name: str) -> int:
        return self._counter_addresses[name]

    def locate(self, address: int) -> tuple[Register, int, int] | None:
        """The register at an address, which of its words that is, and for a doorbell the queue."""
        queue, offset = divmod(address, 1 << QUEUE_STRIDE_LOG)
        if offset not in self._words:
            return None
        register, word = self._words[offset]
        queues = self.queues[register.queues] if isinstance(register, Doorbell) else 1
        return (register, word, queue) if 0 <= queue < queues else None
