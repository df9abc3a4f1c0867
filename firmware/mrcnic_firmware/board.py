"""A board on a serial link, as the device of the NIC's driver or the switch's."""

import struct
from functools import reduce
from itertools import accumulate

from mrcnic_firmware.device import check_identity
from mrcnic_firmware.link import ATTEMPTS, Command, Link, Port
from mrcnic_hw.abi.board import (
    BOARD_REGISTERS,
    LINK_COUNTERS,
    LOSS_BITS,
    PORT_COUNTERS,
    BoardModel,
    Core,
)
from mrcnic_hw.abi.link import (
    BLOCK_WORDS,
    COMMAND,
    MIN_DIVISOR,
    RESET_BAUD,
    WORD_MASK,
    LinkOp,
    fold,
    next_word,
)
from mrcnic_hw.abi.records import WORD_BYTES

BLOCK_BYTES = BLOCK_WORDS * WORD_BYTES
BAUD_TOLERANCE = 0.02
CHECKSUM_START = WORD_MASK
_REACH_BYTES = WORD_BYTES << COMMAND.fields["address"].bits


class Board:
    """A `Device`. Writes are sent at once and confirmed in batches: by the next read, or by `flush`.

    `baud` is the rate to move to. `clock_hz`, the board's core clock, saves asking for it at the slow rate.
    `model`, `core`, `ports`, `clock_hz` and `memory` say what the board is.
    """

    def __init__(self, port: Port, *, baud: int = RESET_BAUD, clock_hz: int | None = None) -> None:
        if baud < RESET_BAUD:
            raise ValueError(f"baud must be at least {RESET_BAUD}, not {baud}")
        self._link = Link(port)
        if baud != RESET_BAUD:
            self._link.set_rate(baud, _divisor(clock_hz or self._clock_hz(), baud))
        identity = self._read("identity")
        check_identity("board", BOARD_REGISTERS["identity"], identity)
        self.model, self.core = BoardModel(identity["model"]), Core(identity["core"])
        self.ports, self.clock_hz = identity["ports"], identity["clock_hz"]
        self.memory = range(identity["memory_kib"] << 10)

    @property
    def retries(self) -> int:
        """How often the host has had to send something again."""
        return self._link.retries

    def flush(self) -> None:
        """Wait until every write has been carried out."""
        self._link.flush()

    def write_register(self, address: int, value: int) -> None:
        self._link.post(Command(LinkOp.WRITE_CORE, _register(address), value))

    def read_register(self, address: int) -> int:
        return self._link.ask([Command(LinkOp.READ_CORE, _register(address))])[0]

    def write_memory(self, address: int, data: bytes) -> None:
        """The rest of a word that is written in part is read first and written back."""
        words = self._words(address, len(data))
        if not words:
            return
        end = address + len(data)
        data = (
            self.read_memory(words.start, address - words.start)
            + data
            + self.read_memory(end, words.stop - end)
        )
        blocks = range(words.start + -words.start % BLOCK_BYTES, words.stop - words.stop % BLOCK_BYTES)
        zeroed = blocks if not any(data) else range(0)
        if zeroed:
            self.fill(zeroed.start, len(zeroed), seed=0)
        for at, (word,) in zip(words, struct.iter_unpack("<I", data), strict=True):
            if at not in zeroed:
                self._link.post(Command(LinkOp.WRITE_MEMORY, at, word))

    def read_memory(self, address: int, length: int) -> bytes:
        """The last word is the same before and after the others are read, so a completion is never torn."""
        words = self._words(address, length)
        if not words:
            return b""
        reads = [Command(LinkOp.READ_MEMORY, at) for at in (words[-1], *words)]
        for _ in range(ATTEMPTS):
            last, *values = self._link.ask(reads)
            if last == values[-1]:
                break
        return struct.pack(f"<{len(values)}I", *values)[address - words.start :][:length]

    def fill(self, address: int, length: int, *, seed: int) -> None:
        """Have the board write `pattern(length, seed)`. Both `address` and `length` are multiples of 64."""
        self._sweep(LinkOp.FILL, address, length, seed)

    def checksum(self, address: int, length: int) -> int:
        """Have the board work out the `checksum` of its memory. Both arguments are multiples of 64."""
        return self._sweep(LinkOp.CHECKSUM, address, length, CHECKSUM_START)

    def set_loopback(self, enabled: bool, *, loss: float = 0.0) -> None:
        """Turn each port's frames back to the NIC, and lose that share of them."""
        if not 0 <= loss < 1:
            raise ValueError(f"loss must be from 0 to below 1, not {loss}")
        self._write("loopback", enabled=enabled, loss=round(loss * ((1 << LOSS_BITS) - 1)))

    def links_up(self) -> list[int]:
        """The ports whose PHY has a gigabit link."""
        up = self._read("links")["up"]
        return [port for port in range(self.ports) if up >> port & 1]

    def cycles(self) -> int:
        """The core clock's count since reset or the stopwatch's start. It wraps at 2^32."""
        return self._read("cycles")["now"]

    def arm_stopwatch(self) -> None:
        self._write("arm")

    def stopwatch_cycles(self) -> int:
        """From the first frame sent after `arm_stopwatch` to the latest completion."""
        return self._read("stopwatch")["cycles"]

    def counters(self) -> dict[str, int]:
        """Those of the link and of each port. They count from reset, and wrap at 2^32."""
        names = [*LINK_COUNTERS, *(f"port{n}_{name}" for n in range(self.ports) for name in PORT_COUNTERS)]
        reads = [Command(LinkOp.READ_BOARD, BOARD_REGISTERS.counter_address(name)) for name in names]
        return dict(zip(names, self._link.ask(reads), strict=True))

    def _clock_hz(self) -> int:
        identity = BOARD_REGISTERS["identity"]
        return self._link.ask(
            [Command(LinkOp.READ_BOARD, identity.offset + identity.offsets["clock_hz"] // 8)]
        )[0]

    def _read(self, name: str) -> dict[str, int]:
        register = BOARD_REGISTERS[name]
        words = self._link.ask([Command(LinkOp.READ_BOARD, address) for address in register.addresses])
        return register.unpack(sum(word << 32 * position for position, word in enumerate(words)))

    def _write(self, name: str, **fields: int) -> None:
        register = BOARD_REGISTERS[name]
        self._link.post(Command(LinkOp.WRITE_BOARD, register.offset, register.pack(**fields)))

    def _words(self, address: int, length: int) -> range:
        """The addresses of the words that hold these bytes."""
        end = address + length
        if not 0 <= address <= end <= len(self.memory):
            raise ValueError(
                f"{length} bytes at {address:#x} lie outside the {len(self.memory)} of this board"
            )
        return (
            range(address - address % WORD_BYTES, end + -end % WORD_BYTES, WORD_BYTES) if length else range(0)
        )

    def _sweep(self, op: LinkOp, address: int, length: int, data: int) -> int:
        if address % BLOCK_BYTES or length % BLOCK_BYTES:
            raise ValueError(
                f"address and length must be multiples of {BLOCK_BYTES}, not {address} and {length}"
            )
        if not 0 <= data <= WORD_MASK:
            raise ValueError(f"seed must be 0 to {WORD_MASK}, not {data}")
        if not (words := self._words(address, length)):
            return data
        self._link.post(Command(LinkOp.SET_LAST, words[-1]))
        return self._link.ask([Command(op, address, data)])[0]


def pattern(length: int, seed: int) -> bytes:
    """What `Board.fill` writes: zeros for the seed 0, and otherwise pseudo-random bytes."""
    words = list(accumulate(range(length // WORD_BYTES), lambda word, _: next_word(word), initial=seed))
    return struct.pack(f"<{len(words)}I", *words)[:length]


def checksum(data: bytes) -> int:
    """What `Board.checksum` gives for memory that holds `data`."""
    return reduce(fold, (word for (word,) in struct.iter_unpack("<I", data)), CHECKSUM_START)


def _register(address: int) -> int:
    if address not in range(0, _REACH_BYTES, WORD_BYTES):
        raise ValueError(f"a register's address is a multiple of 4 below {_REACH_BYTES:#x}, not {address:#x}")
    return address


def _divisor(clock_hz: int, baud: int) -> int:
    divisor = max(round(clock_hz / baud), MIN_DIVISOR)
    if abs(clock_hz / divisor / baud - 1) > BAUD_TOLERANCE:
        raise ValueError(
            f"a clock of {clock_hz} Hz cannot make {baud} baud; the nearest is {clock_hz // divisor}"
        )
    return divisor
