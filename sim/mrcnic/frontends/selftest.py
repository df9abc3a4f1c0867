"""A board's test of itself: one QP writes to another through the lossy loopback."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from mrcnic.errors import InputError
from mrcnic_firmware import Board, DriverError, Nic, QpOptions, SerialPort, Status, Write
from mrcnic_firmware.board import BLOCK_BYTES, checksum, pattern
from mrcnic_hw.abi.board import Core

MAX_WRITES = 32
RING_BYTES = 8192
"""More than the rings and the guards take."""
PATIENCE_S = 2
"""Of the board's own time, for one transfer."""
OPTIONS = QpOptions(send_entries=MAX_WRITES, receive_entries=1)


@dataclass(frozen=True)
class Verdict:
    problem: str | None
    counts: Mapping[str, int] = field(default_factory=dict)
    """The data `packets`, the `drops` of frames of any kind in the loopback, and the `resends`."""
    goodput_mbps: float | None = None

    def summary(self) -> str:
        lines = [f"FAIL: {self.problem}" if self.problem else "PASS"]
        lines += [f"{name.capitalize():9}{count}" for name, count in self.counts.items()]
        return "\n".join(lines + ([f"Goodput  {self.goodput_mbps:.0f} Mb/s"] if self.goodput_mbps else []))


class _Failure(Exception):
    """The board has got something wrong."""


def selftest_port(name: str, *, baud: int, loss: float, packets: int) -> Verdict:
    """Raises `InputError` if there is no NIC to test. One that is lost midway has failed."""
    if not 0 <= loss < 1:
        raise InputError(f"--loss must be from 0 to below 1, not {loss}")
    try:
        port = SerialPort(name)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else "not a serial port"
        raise InputError(
            f"cannot open {name}: {reason}; name the board's port, such as /dev/ttyUSB1, and let nothing else"
            " use it"
        ) from None
    with port:
        try:
            board = Board(port, baud=baud)
        except (DriverError, OSError, ValueError) as error:
            raise InputError(f"{name}: {error}") from None
        if board.core is not Core.NIC:
            raise InputError(f"{name} leads to a switch, and the self-test needs a NIC's bitstream")
        try:
            return selftest(board, loss=loss, packets=packets)
        except (DriverError, OSError) as error:
            return Verdict(str(error))


def selftest(board: Board, *, loss: float, packets: int) -> Verdict:
    """Send `packets`, and check each. Then time as many again, or as many as one doorbell can ask for."""
    board.set_loopback(True, loss=loss)
    try:
        return _judge(board, _Transfers(board), packets)
    finally:
        board.set_loopback(False)
        board.flush()


def _judge(board: Board, transfers: "_Transfers", packets: int) -> Verdict:
    before, problem, goodput_mbps = transfers.counters(), None, None
    try:
        pmtu, size = transfers.pmtu, transfers.size
        for done in range(0, packets * pmtu, size):
            transfers.run(min(size, packets * pmtu - done))
        timed = min(packets * pmtu, MAX_WRITES * size)
        transfers.run(timed)
        goodput_mbps = 8 * timed * board.clock_hz / board.stopwatch_cycles() / 1e6
    except _Failure as failure:
        problem = str(failure)
    finally:
        transfers.stop()
    moved = {name: (count - before[name]) % (1 << 32) for name, count in transfers.counters().items()}
    return Verdict(problem, moved, goodput_mbps)


class _Transfers:
    """Two connected QPs, a source, and a sink between two guard blocks."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._nic = nic = Nic(board, mac=2 << 40 | 1, ipv4="10.0.0.1", ipv6="fd00::1", event_entries=16)
        self._cq = nic.create_cq(2 * MAX_WRITES)
        self._sender = nic.create_qp(self._cq, OPTIONS)
        self._receiver = nic.create_qp(nic.create_cq(2 * MAX_WRITES), OPTIONS)
        self._sender.connect(self._receiver.attributes)
        self._receiver.connect(self._sender.attributes)
        self.pmtu = nic.sizes["pmtu"]
        self.size = (len(board.memory) - RING_BYTES) // 2 // self.pmtu * self.pmtu
        self._source = nic.allocate(self.size)
        self._sink = nic.allocate(self.size + 2 * BLOCK_BYTES, remote_write=True)
        self._seed = 0

    def run(self, total: int) -> None:
        """Write `total` bytes of a new pattern. Beyond `size` they start again at the head of the buffers."""
        board, source, sink = self._board, self._source, self._sink
        used, guard = min(total, self.size), bytes(BLOCK_BYTES)
        self._seed = (self._seed + 0x9E37_79B9) % (1 << 32)
        board.fill(source.address, used, seed=self._seed)
        board.fill(sink.address, used + 2 * len(guard), seed=0)
        board.arm_stopwatch()
        ends = {"local_address": source.address, "local_key": source.key, "remote_key": sink.key}
        ends["remote_address"] = sink.address + len(guard)
        self._sender.post(
            *(
                Write(length=min(used, total - done), signaled=done + used >= total, **ends)
                for done in range(0, total, used)
            )
        )
        started = board.cycles()
        while not (completions := self._cq.poll()):
            # The count starts again with the first frame, so it may fall once.
            started = min(started, now := board.cycles())
            if now - started > PATIENCE_S * board.clock_hz:
                raise _Failure(f"a write had not completed after {PATIENCE_S} s")
        if (status := completions[0].status) != Status.OK:
            raise _Failure(f"a write ended with {status.name.lower()}")
        expected = guard + pattern(used, self._seed) + guard
        if board.checksum(sink.address, len(expected)) != checksum(expected):
            raise _Failure("what arrived differs from what was sent")

    def counters(self) -> dict[str, int]:
        nic, board = self._nic.counters(), self._board.counters()
        drops = sum(count for name, count in board.items() if name.endswith("looped_lost"))
        return {"packets": nic["data_packets"], "drops": drops, "resends": nic["retransmits"]}

    def stop(self) -> None:
        """Nothing of the test may reach the cable."""
        self._sender.fail()
        self._receiver.fail()
