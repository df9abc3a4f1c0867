"""An endpoint of Ultra Ethernet, which writes to any address without connecting."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from random import Random

from mrcnic_firmware.completions import CompletionQueue
from mrcnic_firmware.errors import DriverError, QueueFull
from mrcnic_firmware.events import EventQueue
from mrcnic_firmware.hardware import Hardware, ring_entries
from mrcnic_firmware.qp import State
from mrcnic_firmware.region import MemoryRegion, allocated
from mrcnic_firmware.send_ring import Write
from mrcnic_firmware.uet_listener import Listener, Received
from mrcnic_firmware.uet_qp import UetAddress, UetQp
from mrcnic_hw.abi.commands import QpState
from mrcnic_hw.abi.rings import MAX_RING_ENTRIES, Status
from mrcnic_hw.abi.uet import UET_CONTEXT, Phase
from mrcnic_hw.abi.units import within

_Peer = tuple[IPv4Address | IPv6Address, int]


@dataclass(frozen=True)
class Sent:
    """A write has ended. With `OK` it is in the target's memory."""

    wr_id: int
    status: Status


class Endpoint:
    """Peers of its `job` write to its regions at `address`. No other endpoint, job or QP can reach them.

    It keeps a QP for each of the last `peers` hosts that it wrote to, and rebinds the idle ones.
    """

    def __init__(
        self,
        hardware: Hardware,
        events: EventQueue,
        create_qp: Callable[[CompletionQueue, int], UetQp],
        address: UetAddress,
        *,
        job: int,
        initiator: int,
        peers: int,
        send_entries: int,
        receives: int,
        seed: int | None,
    ) -> None:
        UET_CONTEXT.pack(initiator=initiator)
        self.address, self.job, self.initiator = address, job, initiator
        self._hardware, self._create_qp, self._random = hardware, create_qp, Random(seed)
        entries = ring_entries("send_entries", send_entries)
        self._most_peers = within("peers", peers, 1, MAX_RING_ENTRIES // entries)
        self._bound: dict[_Peer, UetQp] = {}
        """The one that has gone unused for longest comes first."""
        self._regions: set[MemoryRegion] = set()
        self._exists = True

        with ExitStack() as resources:
            self._pd = hardware.domains.take()
            resources.callback(hardware.domains.release, self._pd)
            self._cq = CompletionQueue(hardware, peers * entries)
            resources.callback(self._cq.destroy)
            self._spare = [create_qp(self._cq, self._pd)]
            resources.callback(self._destroy_qps)
            self._listener = Listener(
                hardware, events, job=job, pd=self._pd, receives=receives, **address.resource
            )
            resources.callback(self._listener.destroy)
            self._resources = resources.pop_all()

    def allocate(self, size: int, *, remote_write: bool = False) -> MemoryRegion:
        """A region of new memory. Peers name it by its `key`, and its bytes by their offsets."""
        self._must_exist()
        return self._own(allocated(self._hardware, size, address=0, remote_write=remote_write, pd=self._pd))

    def register(self, bus_address: int, size: int, *, remote_write: bool = False) -> MemoryRegion:
        """The same over existing memory."""
        self._must_exist()
        block, pd = range(bus_address, bus_address + size), self._pd
        region = MemoryRegion(self._hardware, block, address=0, remote_write=remote_write, pd=pd, owned=False)
        return self._own(region)

    def write(
        self,
        to: UetAddress,
        source: MemoryRegion | None = None,
        *,
        key: int = 0,
        offset: int = 0,
        source_offset: int = 0,
        length: int | None = None,
        header_data: int | None = None,
        wr_id: int = 0,
    ) -> None:
        """Write from `source`, by default to its end, to `offset` in the target's region of that `key`.

        With `header_data`, of 64 bits, the target is told. Writes may land in any order.
        """
        self._must_exist()
        if source and not (source in self._regions and source.registered):
            raise ValueError("source must be one of this endpoint's regions, and not destroyed")
        size = source.size if source else 0
        rest = size - within("source_offset", source_offset, 0, size)
        for name, value in (("key", key), ("offset", offset), ("header_data", header_data or 0)):
            within(name, value, 0, (1 << 64) - 1)
        write = Write(
            length=rest if length is None else within("length", length, 0, rest),
            local_address=source_offset,
            local_key=source.key if source else 0,
            remote_address=offset,
            remote_key=key,
            immediate=header_data,
            wr_id=wr_id,
        )
        self._qp_for(to).post(write, to=to)

    def poll(self) -> list[Sent | Received]:
        """What has completed on either side since the last call."""
        self._must_exist()
        completions = self._cq.poll()
        troubled = {each.qp_number for each in completions if each.status is not Status.OK}
        for qp in self._bound.values() if troubled else ():
            # A refusal and the failure of a whole context can have the same status.
            if qp.number in troubled and qp.query()["send_state"] is QpState.ERROR:
                qp.fail()
        return [*(Sent(each.wr_id, each.status) for each in completions), *self._listener.poll()]

    def arm(self) -> None:
        """Ask for an interrupt, as soon as there is something to poll."""
        self._cq.arm()
        self._listener.arm()

    def destroy(self) -> None:
        """With its regions. Writes under way are given up, and the contexts are closed."""
        self._exists = False
        self._resources.close()
        while self._regions:
            self._regions.pop().destroy()

    def _own(self, region: MemoryRegion) -> MemoryRegion:
        self._regions = {each for each in self._regions if each.registered} | {region}
        return region

    def _qp_for(self, to: UetAddress) -> UetQp:
        peer = to.ip, to.mac
        if peer in self._bound and self._bound[peer].state is State.ERROR:
            self._unbind(peer)
        if not (qp := self._bound.pop(peer, None)):
            self._make_spare()
            psn = self._random.getrandbits(32)
            self._spare[-1].bind(to, job=self.job, initiator=self.initiator, psn=psn)
            qp = self._spare.pop()
        self._bound[peer] = qp
        return qp

    def _make_spare(self) -> None:
        if self._spare:
            return
        if len(self._bound) < self._most_peers and self._hardware.qp_numbers.free:
            self._spare.append(self._create_qp(self._cq, self._pd))
            return
        self._cq.collect()
        if not (idle := [peer for peer, qp in self._bound.items() if qp.idle]):
            raise QueueFull(
                f"this endpoint is writing to {len(self._bound)} hosts, and has no QP for another; "
                "poll it first, or give it more peers"
            )
        closed = (peer for peer in idle if self._bound[peer].query()["phase"] is Phase.CLOSED)
        self._unbind(next(closed, idle[0]))

    def _unbind(self, peer: _Peer) -> None:
        qp = self._bound.pop(peer)
        qp.reset()
        self._spare.append(qp)

    def _destroy_qps(self) -> None:
        self._cq.collect()
        for peer in list(self._bound):
            self._unbind(peer)
        while self._spare:
            self._spare.pop().destroy()

    def _must_exist(self) -> None:
        if not self._exists:
            raise DriverError("this endpoint has been destroyed")
