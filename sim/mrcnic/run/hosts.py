"""Setting up the hosts for a plan's flows: buffers, CQs and connected QPs."""

from collections import Counter
from dataclasses import replace
from math import ceil
from random import Random

from mrcnic.backends.base import Simulation
from mrcnic.grouping import grouped
from mrcnic.run.buffers import Buffers
from mrcnic.run.channel import Channel, ConnectedChannel, UetChannel
from mrcnic.run.classes import for_class
from mrcnic.run.collectives import Collectives
from mrcnic.run.devices import draw_entropy, open_nic
from mrcnic.run.routes import Routes
from mrcnic.run.transfer import Transfer, immediate_count
from mrcnic.scenario.plan import Plan
from mrcnic_firmware import CompletionQueue, Listener, QueuePair, UetAddress, UetQp
from mrcnic_firmware.hardware import ring_entries
from mrcnic_hw.abi.rings import MAX_RING_ENTRIES
from mrcnic_hw.abi.transports import TRANSPORTS

QPS_WITH_DEEP_RINGS = 256
"""So many can share a CQ with rings of 64 entries: twice what the NIC fetches of short writes at a time."""
RECEIVES_PER_WQE = 4
"""Unless a sender is told how many immediates its peer has room for, that keeps more than it can use."""
JOB_ID = 1
"""All UET flows of a run are one job's."""

End = tuple[int, int]
"""A connection's index, and one of its two hosts."""


class Hosts:
    """`channels` is keyed by the sending end, and `transfers` is in the order of the plan's flows."""

    def __init__(self, plan: Plan, simulation: Simulation) -> None:
        self._plan = plan
        self._random = Random(f"{plan.seed}/hosts")
        self.routes = Routes(plan)
        self.nics = {host: open_nic(plan, simulation, host) for host in plan.network.present_hosts}
        self.collectives = Collectives(plan)
        self.transfers = [Transfer(index, flow) for index, flow in enumerate(plan.flows)]

        self._writes: Counter[End] = Counter()
        self._immediates: Counter[End] = Counter()
        self._count_work()
        ends = grouped((host, (at, host)) for at, c in enumerate(plan.connections) for host in (c.a, c.b))

        self.buffers = {
            host: Buffers(self.nics[host], simulation.hosts[host], Random(f"{plan.seed}/buffers/{host}"))
            for host in ends
        }
        self.cqs: dict[int, list[CompletionQueue]] = {host: [] for host in ends}
        self.qps: dict[End, QueuePair] = {}
        self.listeners: dict[int, Listener] = {}
        for host, all_ends in ends.items():
            own_ends = [end for end in all_ends if self._connects(end) or self._writes[end]]
            self._listen(host, [end for end in all_ends if not self._connects(end)])
            pairs_of_cqs = (plan.nic.cqs - 1 - (host in self.listeners)) // 2
            group = max(QPS_WITH_DEEP_RINGS, ceil(len(own_ends) / pairs_of_cqs))
            for first in range(0, len(own_ends), group):
                self._create_qps(host, own_ends[first : first + group])
        self.channels: dict[End, Channel] = {}
        for index, connection in enumerate(plan.connections):
            a, b = (index, connection.a), (index, connection.b)
            (self._connect if self._connects(a) else self._bind)(a, b)

    def only_channels(self) -> dict[Channel, int]:
        """Each that rings all the doorbells of its host, and that host."""
        sending = [end for end in self.channels if self._writes[end]]
        counts = Counter(host for _, host in sending)
        told = {host for (_, host), count in self._immediates.items() if count} | self.listeners.keys()
        return {self.channels[end]: end[1] for end in sending if counts[end[1]] == 1 and end[1] not in told}

    def _connects(self, end: End) -> bool:
        return TRANSPORTS[self._plan.connections[end[0]].transport].connects

    def _listen(self, host: int, ends: list[End]) -> None:
        if any(self._writes[index, self._plan.connections[index].peer_of(host)] for index, _ in ends):
            nic, awaited = self.nics[host], sum(self._immediates[end] for end in ends)
            receives = min(awaited, RECEIVES_PER_WQE * nic.sizes["wqes"])
            options = self._plan.options_for("uet")
            self.listeners[host] = nic.listen(JOB_ID, receives=receives, options=options)

    def _count_work(self) -> None:
        """The most that each end may have to post. Any QP of a pool may get all its flows."""
        writes: Counter[tuple[tuple[int, ...], int, int]] = Counter()
        immediates = writes.copy()
        for flow in (share for whole in self._plan.flows for _, share in whole.shares()):
            way = flow.pool or (flow.connection,), flow.src, flow.dst
            writes[way] += flow.write_count
            immediates[way] += immediate_count(flow)
        for way in writes:
            connections, src, dst = way
            for connection in connections:
                self._writes[connection, src] += writes[way]
                self._immediates[connection, dst] += immediates[way]

    def _create_qps(self, host: int, ends: list[End]) -> None:
        nic = self.nics[host]
        share_of_cq = MAX_RING_ENTRIES // 2 >> (len(ends) - 1).bit_length()

        def rings(work: Counter[End], enough: int) -> list[int]:
            return [ring_entries("a ring", max(1, min(work[end], enough, share_of_cq))) for end in ends]

        # More than the NIC can have under way, so that it never waits for a completion to be answered.
        sends = rings(self._writes, 2 * nic.sizes["wqes"])
        is_told = all(TRANSPORTS[name].sprays for name in self._plan.nic.transports)
        enough = 4 * nic.sizes["immediates"] if is_told else int(RECEIVES_PER_WQE * nic.sizes["wqes"])
        receives = rings(self._immediates, enough)
        # Spare entries save doorbells.
        send_cq, receive_cq = (nic.create_cq(2 * sum(r)) for r in (sends, receives))
        self.cqs[host] += send_cq, receive_cq
        for end, send_entries, receive_entries in zip(ends, sends, receives, strict=True):
            connection = self._plan.connections[end[0]]
            options = self._plan.options_for(connection.transport)
            options = replace(
                for_class(options, self._plan, connection.traffic_class),
                send_entries=send_entries,
                receive_entries=receive_entries,
                entropy=draw_entropy(self._random),
                seed=self._random.randrange(1, 1 << 16),
            )
            self.qps[end] = nic.create_qp(
                send_cq, options, receive_cq=receive_cq, ev_profile=self.routes.create_profile(nic, *end)
            )

    def _connect(self, a: End, b: End) -> None:
        for own, peer in ((a, b), (b, a)):
            self.qps[own].connect(self.qps[peer].attributes)
        for own, peer in ((a, b), (b, a)):
            self.channels[own] = ConnectedChannel(self.qps[own], self.qps[peer], self._immediates[peer])

    def _bind(self, a: End, b: End) -> None:
        """That sends nothing. A target tells its senders apart by their connection's index."""
        for own, (index, peer) in ((a, b), (b, a)):
            if isinstance(qp := self.qps.get(own), UetQp):
                nic, psn = self.nics[peer], self._random.getrandbits(32)
                if self._plan.qp.options.psn:
                    psn = 0xFF << 24 | self._plan.qp.options.psn
                to = UetAddress(ip=nic.ipv6 if self._plan.qp.ip == 6 else nic.ipv4, mac=nic.mac)
                qp.bind(to, job=JOB_ID, initiator=index, psn=psn)
                self.channels[own] = UetChannel(qp)
