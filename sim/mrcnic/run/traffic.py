"""Starting flows at their times and triggers, and following them to their ends."""

from collections import deque
from dataclasses import dataclass, replace

from mrcnic.backends.base import Simulation, SinkReport
from mrcnic.run.channel import Channel, Transfer
from mrcnic.run.hosts import Hosts
from mrcnic.run.pools import Pools
from mrcnic.scenario.plan import Plan
from mrcnic.scenario.triggers import Triggers
from mrcnic_firmware import Status


@dataclass(frozen=True)
class Progress:
    now_us: float
    placed_bytes: int
    """In the receivers' memories."""
    finished_flows: int


class Traffic:
    def __init__(self, plan: Plan, simulation: Simulation) -> None:
        self._simulation = simulation
        self._triggers = Triggers(plan.flows, plan.triggers)
        self.hosts = Hosts(plan, simulation)
        self.pools = Pools()
        timed = (transfer for transfer in self.hosts.transfers if transfer.flow.trigger is None)
        self._timed = deque(sorted(timed, key=lambda transfer: transfer.flow.start_ns))
        self._outgoing: dict[tuple[int, int], Channel] = {}
        self._incoming: dict[tuple[int, int], Channel] = {}
        for (index, src), channel in self.hosts.channels.items():
            dst = plan.connections[index].peer_of(src)
            self._outgoing[src, channel.sender.number] = channel
            self._incoming[dst, channel.receiver.number] = channel
        self._to_refill: dict[Channel, None] = {}
        self._ended_bytes = 0
        self._ended_flows = 0
        self.running: dict[int, Transfer] = {}
        self.events = 0
        """Starts and completions so far."""

    @property
    def next_start_ns(self) -> float:
        return self._timed[0].flow.start_ns if self._timed else float("inf")

    @property
    def over(self) -> bool:
        return not (self.running or self._timed)

    def step(self, hosts_with_completions: list[int]) -> None:
        """Take the completions, start the flows that are due, and fill the rings."""
        now_ns = self._simulation.now_ns
        for host in hosts_with_completions:
            self._poll(host, now_ns)
        while self.next_start_ns <= now_ns:
            self._start([self._timed.popleft().index], now_ns)
        for channel in self._to_refill:
            channel.refill()
        self._to_refill.clear()

    def progress(self) -> Progress:
        placed = self._ended_bytes + sum(self._placed_bytes(transfer) for transfer in self.running.values())
        return Progress(self._simulation.now_ns / 1000, placed, self._ended_flows)

    def channel_of(self, transfer: Transfer) -> Channel:
        return self.hosts.channels[transfer.flow.connection, transfer.flow.src]

    def sink_report(self, transfer: Transfer) -> SinkReport:
        if transfer.flow.step:
            return self.hosts.collectives.sink_report(transfer.index)
        if not transfer.flow.bytes:
            return SinkReport(missing_bytes=0, wrong_bytes=0)
        return self._simulation.hosts[transfer.flow.dst].sink_report(transfer.sink.bus_address)

    def _placed_bytes(self, transfer: Transfer) -> int:
        return transfer.flow.bytes - self.sink_report(transfer).missing_bytes

    def _poll(self, host: int, now_ns: float) -> None:
        for cq in self.hosts.cqs.get(host, ()):
            for completion in cq.poll():
                self.events += 1
                if completion.receive:
                    channel = self._incoming[host, completion.qp_number]
                    transfer, fire = channel.received(completion), self._received
                else:
                    channel = self._outgoing[host, completion.qp_number]
                    transfer, fire = channel.sent(completion, now_ns), self._sent
                self._to_refill[channel] = None
                if transfer and not completion.receive:
                    self.pools.release(transfer.flow, failed=transfer.status is not Status.OK)
                if transfer and completion.status is Status.OK:
                    self._start(fire(transfer.index), now_ns)
                if transfer and transfer.over and self.running.pop(transfer.index, None):
                    self._ended_bytes += self._placed_bytes(transfer)
                    self._ended_flows += 1

    def _received(self, flow: int) -> list[int]:
        self.hosts.collectives.received(flow)
        return self._triggers.received(flow)

    def _sent(self, flow: int) -> list[int]:
        self.hosts.collectives.sent(flow)
        return self._triggers.sent(flow)

    def _start(self, flows: list[int], now_ns: float) -> None:
        for index in flows:
            self.events += 1
            transfer = self.running[index] = self.hosts.transfers[index]
            transfer.start_ns = now_ns
            if (connection := self.pools.take(transfer.flow)) != transfer.flow.connection:
                transfer.flow = replace(transfer.flow, connection=connection)
            self.hosts.collectives.started(index)
            for share in transfer.split():
                channel = self.channel_of(share)
                channel.start(share)
                self._to_refill[channel] = None
