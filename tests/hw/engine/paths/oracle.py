"""Random inputs, back to back, to the RTL's paths and in the order of their tap to the model's."""

from collections import Counter, deque

from mrcnic_hw.abi.commands import EV, QP_CONTEXT, Balancer, Op
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.messages import PathNews
from mrcnic_model.engine.paths import Paths
from mrcnic_model.lib.owner import Sampled, Shared
from mrcnic_model.lib.settings import fields_of
from mrcnic_model.messages import Command, Feedback, Request
from tests.bench import parameters
from tests.hw.owners import psn

ROWS = 6
NEWS = [*PathNews, *[PathNews.GOOD] * 6, *[PathNews.ANSWERED] * 4]


class Oracle:
    def __init__(self, rig):
        self.rig, self.bench, self.random, self.config = rig, rig.bench, rig.bench.random, parameters()
        self.shared, self.packets, self.events = Shared(self.config), deque(), deque()
        self.model = Paths(self.shared, [self.packets], self.events)
        self.taken, self.healths = self.bench.tap("paths"), self.bench.tap("health")
        self.free = self.bench.tap("paths_pool")
        self.sent, self.seen, self.time = Counter(), Counter(), 0

    async def run(self, rounds):
        config, rng = self.config, self.random
        for port in range(config.ports):
            for row in range(ROWS):
                self.command(Op.SET_EV, 0, port=port, row=row, entropy=rng.getrandbits(32))
        for qp in range(config.qps):
            self.set_qp(qp)
            for port in range(config.ports):
                self.set_route(qp, port)
        for _ in range(rounds):
            await self.compare()
            every = (1 << config.ports) - 1
            up, room = (rng.choice([every, every, rng.getrandbits(config.ports)]) for _ in range(2))
            self.bench.set("up", up)
            self.bench.set("room", room if room & up else every)
            self.time += rng.choice([1, 30, 700])
            self.bench.set("time_in", self.time)
            self.rig.routed.stall = rng.choice([0, 0, 0.6])
            self.inputs(rng.sample(range(config.qps), rng.choice([1, 1, 2, 3])))
        for qp in range(config.qps):
            await self.compare()
            self.command(Op.SET_QP, qp, enabled=0)
        await self.compare()
        assert self.model.pool.free == config.path_blocks
        assert all(self.seen[each] for each in ("timer", "taken back", "dry", "event"))

    def command(self, op, qp, **fields):
        record = QP_CONTEXT if op is Op.SET_QP else EV
        self.rig.command.send({"op": op, "index": qp, record.name: record.pack(**fields)})
        self.model.put("command", Command(op, qp, fields_of(record, record.pack(**fields))))

    def set_qp(self, qp):
        rng, config, self.sent[qp] = self.random, self.config, 0
        context = {
            "enabled": 1,
            "send_psn": psn(0),
            "seed": rng.randrange(1, 1 << 16),
            "path_probe_ticks": 20,
        }
        context |= {"ports": rng.randrange(1, 1 << config.ports), "explicit_evs": rng.getrandbits(1)}
        context |= {
            "evs_log": rng.randrange(config.evs_per_port.bit_length()),
            "entropy": rng.getrandbits(32),
        }
        self.command(Op.SET_QP, qp, balancer=rng.choice([*Balancer, Balancer.RECYCLE]), **context)

    def set_route(self, qp, port):
        self.command(
            Op.SET_ROUTE, qp, port=port, row=self.random.randrange(3), rows_log=self.random.randrange(3)
        )

    def inputs(self, qps):
        """Feedback is of packets of earlier rounds, or of the next few, which may or may not come first."""
        rig, rng, config = self.rig, self.random, self.config
        port, chore, old = rng.randrange(config.ports), rng.randrange(12), self.sent.copy()
        if chore == 0:
            self.set_qp(qps[0])
            return
        if chore == 1:
            self.set_route(qps[0], port)
        elif chore == 2:
            rig.peers.send({"qp": qps[0], "ports": (ports := rng.getrandbits(config.ports))})
            self.model.put("peer", (qps[0], ports))
        elif chore < 6:
            self.command(Op.DENY_EV, qps[0], port=port, k=rng.randrange(2), denied=chore == 3)
        news = rng.choice([NEWS, [PathNews.GOOD]])
        rig.feedback.stall, rig.arrived.stall = rng.choice([0, 0.6]), rng.choice([0, 0.6])
        for _ in range(10):
            qp, kind = rng.choice(qps), rng.choice(["packet", "packet", "feedback", "arrived"])
            number = max(old[qp] + rng.randrange(-6, 3), 0)
            if kind == "packet":
                flags = {
                    "probe": rng.random() < 0.1,
                    "ack_request": rng.random() < 0.3,
                    "paced": rng.random() < 0.2,
                }
                rtx = not flags["probe"] and number < self.sent[qp] and rng.random() < 0.2
                number = number if rtx else self.sent[qp]
                self.sent[qp] += not (rtx or flags["probe"])
                rig.packets.send(self.about(qp, number) | flags | {"rtx": rtx})
                probe_id = 0 if flags.pop("probe") else None
                self.model.put(kind, Request(qp, 0, psn(number), rtx=rtx, probe_id=probe_id, **flags))
            elif kind == "arrived":
                low = psn(number) % (2 * config.mpr)
                rig.arrived.send(self.about(qp, number) | {"psn": low})
                self.model.put(kind, (qp, 0, low))
            else:
                item = self.about(qp, number) | {"news": rng.choice(news)}
                if item["news"].name.startswith("ANSWERED"):
                    item["psn"] = rng.randrange(config.evs + 1)
                rig.feedback.send(item)
                self.model.put(kind, (qp, item["psn"], Feedback[item["news"].name]))

    def about(self, qp, number):
        return {"qp": qp, "psn": psn(number), "record": qp * self.config.mpr + number % self.config.mpr}

    async def compare(self):
        rig, model, healths = self.rig, self.model, []
        sources = (rig.command, rig.peers, rig.feedback, rig.arrived, rig.packets)
        await self.bench.until(lambda: all(source.idle for source in sources))
        await self.bench.cycles(2)
        await self.bench.until(lambda: not self.bench.get("busy"))
        await self.bench.cycles(2)
        for record in self.taken.items:
            source, qp, free = SOURCES["paths"][record.pop("source")], record.pop("qp"), model.pool.free
            if source == "timer":
                model.put(source, qp)
            model.step(source, Sampled(**record))
            healths += [{"qp": qp, "ev": ev, **health._asdict()} for qp, ev, health in model.written]
            model.written.clear()
            self.seen.update({source: 1, "dry": free == 0})
            self.seen["taken back"] += source == "timer" and model.pool.free > free
        assert not any(self.shared.queues.values())
        names = ("qp", "port", "entropy", "psn")
        assert [tuple(item[name] for name in names) for item in rig.routed.items] == [
            (each.qp, each.port, each.entropy, each.psn if each.probe_id is None else each.probe_id)
            for each in self.packets
        ]
        assert self.healths.items == healths
        events = [(item["event"], item["qp"], item["data"]) for item in rig.events.items]
        assert events == [(each.event, each.qp, each.data) for each in self.events]
        assert all(item["free"] == model.pool.free for item in self.free.items[-1:])
        self.seen["event"] += len(events)
        for each in (self.taken, self.healths, rig.routed, rig.events):
            each.items.clear()
        self.packets.clear()
        self.events.clear()
