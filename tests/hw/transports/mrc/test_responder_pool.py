"""The responder alone beside its model, with deep holes, dead peers, resets and a pool that runs dry."""

from collections import Counter, deque
from dataclasses import replace

import cocotb
import pytest

from mrcnic_hw.abi.commands import QP_CONTEXT, QP_TUNING, Op
from mrcnic_hw.messages import EntryKind
from mrcnic_hw.protocol import Operation
from mrcnic_hw.transports.mrc.responder.core import Responder
from mrcnic_model import wire
from mrcnic_model.lib.owner import Sampled, Shared
from mrcnic_model.lib.settings import joined_fields
from mrcnic_model.messages import Arrival, Command, Completion, Placed, Reply
from mrcnic_model.transports.mrc.responder import Responder as Model
from tests.bench import Bench, parameters, simulate
from tests.hw.host.support import command, settle, sources_of
from tests.hw.owners import CONFIG

PSN_MASK = (1 << 24) - 1
PMTU, UDP_LENGTH = 256, 300
STATE = (
    "cack_psn",
    "span",
    "unsacked",
    "ooo_count",
    "rcvd_bytes",
    "unsacked_bytes",
    "prev_ar",
    "msn",
    "rqmsn",
)
SACK = ("sack_offset", "ooo_count")


class Pair:
    """Gives the same inputs to both. A peer sends a window in any order, with some packets twice."""

    def __init__(self, bench):
        self.bench, self.random, self.config = bench, bench.random, parameters()
        self.entries, self.replies = deque(), deque()
        self.model = Model(Shared(self.config), self.entries, self.replies, deque())
        self.commands, self.requests = bench.source("command"), bench.source("requests")
        self.taken, self.states, self.followed = bench.tap("responder"), [], 0

    def set(self, qp):
        context = {"enabled": 1, "receive_mpr": self.config.mpr // 128, "immediates": self.config.immediates}
        context |= {"receive_psn": -self.random.randrange(1, 200) & PSN_MASK, "receives_posted": 80}
        context |= {"sack_bytes": self.random.choice([4000, 20000])}
        self.commands.send(command(Op.SET_QP, qp, **context))
        self.model.put(
            "command", Command(Op.SET_QP, qp, joined_fields((QP_CONTEXT, QP_CONTEXT.pack(**context))))
        )

    def fail(self, qp):
        self.commands.send(command(Op.FAIL_QP, qp))
        self.model.put("command", Command(Op.FAIL_QP, qp, None))

    def tune(self, qp):
        tuning = QP_TUNING.pack(mpr=self.random.randint(1, self.config.mpr // 128))
        self.commands.send({"op": Op.TUNE_QP, "index": qp, QP_TUNING.name: tuning})
        self.model.put("command", Command(Op.TUNE_QP, qp, joined_fields((QP_TUNING, tuning))))

    def write(self, qp, psn):
        """Every sixteenth PSN has an immediate, but on QP 0."""
        context, asks = self.model.qps[qp].context, self.random.random() < 0.1
        number = psn - context.receive_psn & PSN_MASK
        imm, ends = (number if qp and number % 16 == 15 else None), number % 16 == 15 or psn % 3 == 0
        rqmsn, dma_len = context.receive_rqmsn + number // 16 & 0xFFFF, PMTU if ends else 4 * PMTU
        name = "WRITE_MIDDLE" if not ends else "WRITE_ONLY" if imm is None else "WRITE_ONLY_IMM"
        packet = {"operation": Operation[name.replace("IMM", "IMMEDIATE")], "psn": psn, "ack_request": asks}
        packet |= {"held": 1, "length": PMTU, "udp_length": UDP_LENGTH}
        packet["body.write"] = {"dma_len": dma_len, "rqmsn": rqmsn, "immediate": imm or 0}
        self.requests.send({"qp": qp, "permitted": 1, "packet": packet})
        envelope = wire.Envelope(bytes(6), bytes(6), wire.Ip(bytes(4), bytes(4)), 0, udp_length=UDP_LENGTH)
        bth = wire.Bth(wire.Opcode[name], dest_qp=qp, psn=psn, ack_req=asks)
        sent = wire.Packet(envelope, bth, wire.Write(rqmsn, 0, 0, 0, dma_len, bytes(PMTU), imm=imm))
        self.model.put("request", Arrival(0, 0, sent, 0, False, 0, False, qp=qp, bus_address=0))

    def burst(self, qp):
        random, state = self.random, self.model.qps[qp]
        reach = random.choice([4, 40, 70, self.config.mpr])
        offsets = random.sample(range(1, reach + 1), min(reach, 12))
        if random.random() < 0.4:
            offsets = [offset for offset in range(reach, 0, -1) if not state.received >> offset & 1]
            offsets = random.choice([offsets, offsets[-2::-1], random.sample(offsets, len(offsets))])
        for offset in offsets:
            psn = state.cack_psn + offset & PSN_MASK
            number = psn - state.context.receive_psn & PSN_MASK
            if not qp or state.context.receive_rqmsn + number // 16 - state.rqmsn < self.config.immediates:
                yield from [(qp, psn)] * (1 + (random.random() < 0.05))

    async def follow(self):
        await settle(self.bench, self.commands, self.requests)
        for source, record in list(zip(sources_of("responder", self.taken), self.taken.items, strict=True))[
            self.followed :
        ]:
            state = self.model.step(source, Sampled(room=record["room"]))
            self.states.append([state.row, *(getattr(state, name) for name in STATE)])
        self.followed = len(self.taken.items)


@cocotb.test()
async def does_what_the_model_does_and_gets_every_block_back(dut):
    bench = await Bench.start(dut, max_cycles=100_000)
    pair, random, qps = Pair(bench), bench.random, range(CONFIG.qps)
    bench.set("entries_ready", 1)
    bench.set("failures_ready", 1)
    stored, free = bench.tap("responder_state"), bench.tap("responder_pool")
    for qp in qps:
        pair.set(qp)
    await pair.follow()
    pair.entries.clear()
    replies, entries = bench.sink("replies", 0.3), bench.sink("entries", 0.2)
    bench.sink("verdicts", 0.2)
    seen = Counter()
    for _ in range(40):
        bursts = [list(pair.burst(qp)) for qp in random.sample(qps, 2)]
        while bursts := [burst for burst in bursts if burst]:
            pair.write(*random.choice(bursts).pop(0))
        await pair.follow()
        assert [pair.config.receive_blocks, *(each["free"] for each in free.items)][
            -1
        ] == pair.model.pool.free
        if pair.config.receive_blocks < 64 and random.random() < 0.2:
            pair.tune(random.choice(qps))
            await pair.follow()
        if pair.model.pool.held and random.random() < 0.35:
            qp, failing = random.choice(list(pair.model.pool.held)), seen.total() % 2
            seen[failing] += 1
            if failing:
                pair.fail(qp)
                await pair.follow()
                assert free.items[-1]["free"] == pair.model.pool.free and qp not in pair.model.pool.held
            pair.set(qp)
            await pair.follow()
    for qp in qps:
        pair.set(qp)
    await pair.follow()

    assert [[row["row"], *(row[f"state.{name}"] for name in STATE)] for row in stored.items] == pair.states
    for rtl, model in zip(replies.items, pair.replies, strict=True):
        assert (rtl["reply.qp"], rtl["reply.psn"]) == (model.qp, model.psn)
        if isinstance(model.body, wire.Sack):
            assert rtl["reply.body.sack.bitmap"] == model.body.sack_bitmap
            assert all(rtl[f"reply.body.sack.{name}"] == getattr(model.body, name) for name in SACK)
        else:
            assert rtl["reply.body.nack.reason"] == model.body.nack_reason
            seen[wire.NackReason(model.body.nack_reason)] += 1
    for rtl, model in zip(entries.items, pair.entries, strict=True):
        if isinstance(model, Completion) and not rtl["body.completion.flushed"]:
            assert (rtl["body.completion.immediate"], rtl["body.completion.length"]) == (
                model.immediate,
                PMTU,
            )
            seen["delivered"] += 1
        elif isinstance(model, Reply):
            assert (rtl["body.answer.psn"], rtl["body.answer.msn"]) == (model.psn, model.body.aeth_msn)
        assert (rtl["kind"] == EntryKind.PLACED.value) == isinstance(model, Placed)
    assert seen[0] and seen[1] and seen["delivered"] > 5
    assert bool(seen[wire.NackReason.NO_BITMAP]) == (pair.config.receive_blocks < 64)
    assert free.items[-1]["free"] == pair.config.receive_blocks


@pytest.mark.signoff
@pytest.mark.parametrize(("lane_packets", "mpr", "blocks"), [(2, 128, 2), (4, 256, 16), (4, 512, 256)])
def test_responder_pool(lane_packets, mpr, blocks):
    config = replace(CONFIG, lane_packets=lane_packets, mpr=mpr, receive_blocks=blocks, immediates=32)
    simulate(Responder(config), __name__, parameters=config)
