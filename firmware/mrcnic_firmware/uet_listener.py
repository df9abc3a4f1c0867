"""The receiving side of Ultra Ethernet: an address that any peer of its job may write to."""

from contextlib import ExitStack
from dataclasses import dataclass

from mrcnic_firmware.errors import DriverError
from mrcnic_firmware.events import EventQueue
from mrcnic_firmware.hardware import Hardware, wait_for
from mrcnic_firmware.ring import INDEX_MASK, CompletionRing
from mrcnic_hw.abi.commands import QP_CONTEXT, Op
from mrcnic_hw.abi.config import MOST_CONTEXTS
from mrcnic_hw.abi.options import QpOptions
from mrcnic_hw.abi.rings import MAX_RING_ENTRIES, Status
from mrcnic_hw.abi.uet import UET_CONTEXT
from mrcnic_hw.abi.units import within

MOST_RECEIVES = MAX_RING_ENTRIES // 8
_ENTRIES_EACH = 2


@dataclass(frozen=True)
class Received:
    """A write with header data is in memory, unless the memory refused part of it."""

    initiator: int
    header_data: int
    length: int
    status: Status


class Listener:
    """Takes writes to the regions of `pd`. It uses one of the NIC's `resources`, a QP and a CQ.

    While `receives` writes with header data wait to be polled, further ones are told to try again.
    """

    def __init__(
        self,
        hardware: Hardware,
        events: EventQueue | None,
        *,
        job: int,
        pid: int,
        index: int,
        generation: int,
        pd: int,
        receives: int,
    ) -> None:
        address = {"job": job, "pid": pid, "index": index, "generation": generation}
        UET_CONTEXT.pack(**address)
        QP_CONTEXT.pack(pd=pd)
        self._hardware, self._receives = hardware, within("receives", receives, 0, MOST_RECEIVES)
        self._events = events
        self._name, sizes = (job, pid, index), hardware.sizes
        if self._name in hardware.listening:
            raise DriverError(f"job {job} has an endpoint at pid {pid} and index {index}; choose another")
        # Messages that began to arrive while there was room complete even if there is none by then.
        begun = sizes["receive_blocks"] + min(sizes["qps"], MOST_CONTEXTS) if receives else 0
        self._polled = self._credited = 0
        self._first_half: dict[str, int] | None = None
        self._exists = True

        with ExitStack() as resources:
            resource = hardware.resources.take()
            resources.callback(hardware.resources.release, resource)
            number = hardware.qp_numbers.take()
            resources.callback(hardware.qp_numbers.release, number)
            entries = min(max(_ENTRIES_EACH * (receives + begun), 1), MAX_RING_ENTRIES)
            self._ring = CompletionRing(hardware, entries)
            resources.callback(self._ring.destroy)
            self._resources = resources.pop_all()

        self.index = number % sizes["qps"]
        hardware.listening.add(self._name)
        hardware.stage(UET_CONTEXT, listens=1, resource=resource % sizes["resources"], **address)
        hardware.load(
            Op.SET_QP,
            self.index,
            QP_CONTEXT,
            enabled=1,
            send_side=0,
            transport=QpOptions.declared["transport"].code("uet"),
            local_qpn=number,
            pd=pd,
            receive_cq=self._ring.index,
            receive_rqmsn=0,
            receives_posted=receives,
        )
        hardware.stage(UET_CONTEXT)

    def poll(self) -> list[Received]:
        """Those since the last call. They need not be in the order in which they were sent."""
        self._must_exist()
        received = []
        for entry in self._ring.take():
            first, self._first_half = self._first_half, None
            if first is None:
                self._first_half = entry
            else:
                header_data = entry["immediate"] << 32 | first["immediate"]
                received.append(
                    Received(entry["length"], header_data, first["length"], Status(first["status"]))
                )
        self._polled += len(received)
        if self._polled - self._credited > self._receives // 4:
            self._credited = self._polled
            self._ring.announce()
            posted = self._polled + self._receives & INDEX_MASK
            self._hardware.write("receive_doorbell", queue=self.index, index=posted)
        if not received and self._ring.index in self._hardware.overflowed_cqs:
            raise DriverError("this listener's CQ has overflowed; build the NIC with fewer receive_blocks")
        return received

    def arm(self) -> None:
        """Ask for one interrupt, as soon as there is something to poll."""
        self._must_exist()
        self._ring.announce(arm=True)

    def destroy(self) -> None:
        """Later writes to its address are refused. It returns once earlier ones are in memory."""
        if self._exists:
            self._exists = False
            self._stop()
            self._hardware.listening.remove(self._name)
            self._hardware.overflowed_cqs.discard(self._ring.index)
            self._resources.close()

    def _stop(self) -> None:
        """Without events there is nothing to wait for, so the NIC must be at rest."""
        if not (events := self._events):
            return self._hardware.load(Op.SET_QP, self.index, QP_CONTEXT)

        def is_writing() -> bool:
            self._hardware.read("interrupt")  # In a simulation, that lets time pass.
            events.collect()
            return self.index not in events.failed

        events.forget(self.index)
        self._hardware.load(Op.SET_QP, self.index, QP_CONTEXT)
        wait_for("the last writes to a listener", is_writing)
        events.forget(self.index)

    def _must_exist(self) -> None:
        if not self._exists:
            raise DriverError("this listener has been destroyed")
