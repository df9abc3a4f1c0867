"""Writes, and the ring that takes them to the NIC."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from mrcnic_firmware.completions import WorkQueue
from mrcnic_firmware.hardware import Hardware
from mrcnic_hw.abi.records import Record
from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES, RING_ALIGNMENT, SEND_WQE, WorkOpcode


def _layout(record: Record) -> struct.Struct:
    """Of a record whose fields each have bytes of their own."""
    layout = "<"
    for name, field in record.fields.items():
        padding = record.offsets[name] // 8 - struct.calcsize(layout)
        layout += f"{padding}x" + {1: "?", 8: "B", 32: "I", 64: "Q"}[field.bits]
    return struct.Struct(f"{layout}{record.size_bytes - struct.calcsize(layout)}x")


_pack_wqe = _layout(SEND_WQE).pack


@dataclass(kw_only=True, unsafe_hash=True)  # A frozen one would take four times as long to make.
class Write:
    """An RDMA Write, or with an `immediate` a WriteIMM. One of no bytes needs no addresses or keys."""

    length: int = 0
    local_address: int = 0
    local_key: int = 0
    remote_address: int = 0
    remote_key: int = 0
    immediate: int | None = None
    wr_id: int = 0
    signaled: bool = True
    """Otherwise it has a completion only if it fails."""

    def fields(self, signaled: bool) -> dict[str, int]:
        if self.length > MAX_MESSAGE_BYTES:
            raise ValueError(f"a write has at most {MAX_MESSAGE_BYTES} bytes, not {self.length}")
        opcode = WorkOpcode.WRITE if self.immediate is None else WorkOpcode.WRITE_IMMEDIATE
        own = {"opcode": opcode, "immediate": self.immediate or 0, "signaled": signaled}
        return vars(self) | own

    def wqe(self, signaled: bool) -> bytes:
        opcode = WorkOpcode.WRITE if self.immediate is None else WorkOpcode.WRITE_IMMEDIATE
        try:
            if self.length <= MAX_MESSAGE_BYTES:
                return _pack_wqe(
                    opcode,
                    signaled,
                    self.length,
                    self.local_key,
                    self.remote_key,
                    self.local_address,
                    self.remote_address,
                    self.immediate or 0,
                    self.wr_id,
                )
        except struct.error:
            pass
        return SEND_WQE.to_bytes(**self.fields(signaled))  # That names the field that does not fit.


class SendRing(WorkQueue):
    def __init__(self, hardware: Hardware, qp_number: int, entries: int) -> None:
        super().__init__(qp_number, entries, receive=False)
        self._device = hardware.device
        self.block = hardware.heap.allocate(entries * SEND_WQE.size_bytes, RING_ALIGNMENT)

    def encode(self, write: Write, signaled: bool) -> bytes:
        return write.wqe(signaled)

    def store(self, writes: Sequence[Write], *, reported: bool = True) -> None:
        # Only a completion frees places in the ring, so the write that fills it always asks for one.
        last_place = self.room - 1
        wqes = b"".join(
            [self.encode(each, each.signaled or at == last_place) for at, each in enumerate(writes)]
        )
        offset = self.next_index % self.entries * SEND_WQE.size_bytes
        before_wrap = len(self.block) - offset
        self._device.write_memory(self.block.start + offset, wqes[:before_wrap])
        if len(wqes) > before_wrap:
            self._device.write_memory(self.block.start, wqes[before_wrap:])
        self.extend(
            [(each.wr_id if reported else None, each.signaled, each.immediate is not None) for each in writes]
        )
