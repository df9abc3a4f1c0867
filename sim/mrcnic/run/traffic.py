"""Starting flows when they are due, and following them to their ends."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf

from mrcnic.backends.base import Simulation, SinkReport
from mrcnic.run.channel import Channel, ConnectedChannel, UetChannel
from mrcnic.run.hosts import Hosts
from mrcnic.run.payloads import Payloads
from mrcnic.run.pools import Pools
from mrcnic.run.transfer import Transfer
from mrcnic.scenario.agenda import Agenda
from mrcnic.scenario.plan import Plan
from mrcnic_firmware import DriverError, Status


@dataclass(frozen=True)
class Progress:
    now_us: float
    placed_bytes: int
    """In the receivers' memories."""
    finished_flows: int


class Traffic:
    def __init__(self, plan: Plan, simulation: Simulation) -> None:
        self._seed, self._simulation = plan.seed, simulation
        self.agenda = Agenda(plan.flows, plan.triggers, plan.trace)
        self.hosts = Hosts(plan, simulation)
        self.pools = Pools((plan.qp.options.congestion or plan.nscc).first_cwnd_bytes)
        self._payloads = Payloads(self.hosts.buffers)
        self._outgoing: dict[tuple[int, int], Channel] = {}
        self._incoming: dict[tuple[int, int], ConnectedChannel] = {}
        self._initiators: dict[tuple[int, int], UetChannel] = {}
        for (index, src), channel in self.hosts.channels.items():
            dst = plan.connections[index].peer_of(src)
            self._outgoing[src, channel.sender.number] = channel
            if isinstance(channel, ConnectedChannel):
                self._incoming[dst, channel.receiver.number] = channel
            elif isinstance(channel, UetChannel):
                self._initiators[dst, index] = channel
        self._only_channels = self.hosts.only_channels()
        self._to_refill: dict[Channel, None] = {}
        self._ended_flows = 0
        self.running: dict[int, Transfer] = {}
        self.events = 0
        """Starts and completions so far."""

    @property
    def next_start_ns(self) -> float:
        """Or the end of a computation."""
        return self.agenda.next_ns

    @property
    def over(self) -> bool:
        return not self.running and self.agenda.next_ns == inf

    def step(self, hosts_with_completions: list[int]) -> None:
        """Take the completions, start the flows that are due, and fill the rings."""
        now_ns = self._simulation.now_ns
        for host in hosts_with_completions:
            self._poll(host, now_ns)
        for index in self.agenda.due(now_ns):
            self._start(self.hosts.transfers[index], now_ns)
        for channel in self._to_refill:
            channel.refill()
            # Where one channel rings all of a host's doorbells, late polling cannot change their order.
            if (src := self._only_channels.get(channel)) is not None:
                count = min(channel.uneventful_sends, channel.sender.send_cq.until_doorbell)
                self._simulation.let_pass(src, count)
        self._to_refill.clear()

    def stop(self) -> None:
        """What lands from now on does not count."""
        for transfer in self.running.values():
            transfer.report = self.sink_report(transfer)
            if transfer.status is Status.OK:
                transfer.finish_ns = None

    def progress(self) -> Progress:
        return Progress(self._simulation.now_ns / 1000, self._payloads.placed_bytes, self._ended_flows)

    def channel_of(self, transfer: Transfer) -> Channel:
        return self.hosts.channels[transfer.flow.connection, transfer.flow.src]

    def sink_report(self, transfer: Transfer) -> SinkReport:
        return self._payloads.report(transfer)

    def _poll(self, host: int, now_ns: float) -> None:
        for cq in self.hosts.cqs.get(host, ()):
            for completion in cq.poll():
                if completion.receive:
                    incoming = self._incoming[host, completion.qp_number]
                    self._note(incoming, incoming.received(completion), self._received, now_ns)
                else:
                    outgoing = self._outgoing[host, completion.qp_number]
                    self._note(outgoing, outgoing.sent(completion, now_ns), self._sent, now_ns)
        for received in listener.poll() if (listener := self.hosts.listeners.get(host)) else ():
            if not (channel := self._initiators.get((host, received.initiator))):
                raise DriverError(f"host{host} received header data from an unknown initiator")
            self._note(channel, channel.received(received), self._received, now_ns)

    def _note(
        self,
        channel: Channel,
        transfer: Transfer | None,
        act: Callable[[Transfer, float], None],
        now_ns: float,
    ) -> None:
        """Of a completion, and the flow whose sending or receiving it ends."""
        self.events += 1
        self._to_refill[channel] = None
        if transfer:
            act(transfer, now_ns)
            if transfer.over and self.running.pop(transfer.index, None) is not None:
                self._payloads.end(transfer)
                self._ended_flows += 1

    def _received(self, transfer: Transfer, now_ns: float) -> None:
        """A byte that lands after the receive completion is too late."""
        if not (intact := (report := self.sink_report(transfer)) == SinkReport(0, 0)):
            transfer.report = report
        if transfer.flow.step:
            self.hosts.collectives.received(transfer.index, transfer.flow, intact=intact)
        self.agenda.received(transfer.index, now_ns)

    def _sent(self, transfer: Transfer, now_ns: float) -> None:
        self.pools.release(transfer.flow, failed=transfer.status is not Status.OK)
        if transfer.status is Status.OK:
            if transfer.flow.step:
                self.hosts.collectives.sent(transfer.flow)
            self.agenda.sent(transfer.index, now_ns)

    def _start(self, transfer: Transfer, now_ns: float) -> None:
        self.events += 1
        self.running[transfer.index], transfer.start_ns = transfer, now_ns
        if (connection := self.pools.take(transfer.flow)) != transfer.flow.connection:
            transfer.flow = replace(transfer.flow, connection=connection)
        if transfer.flow.step:
            transfer.pattern = self.hosts.collectives.started(transfer.index, transfer.flow)
        else:
            transfer.pattern = zlib.crc32(b"%d/%d" % (self._seed, transfer.index))
        for share in transfer.split():
            channel = self.channel_of(share)
            channel.start(share, self._payloads.writes(share))
            self._to_refill[channel] = None
