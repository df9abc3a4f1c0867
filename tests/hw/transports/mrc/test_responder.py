import cocotb

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.messages import EntryKind
from mrcnic_hw.protocol import NackReason, Operation
from mrcnic_hw.transports.mrc.responder.core import Responder
from tests.bench import Bench, simulate
from tests.hw.host.support import command, gaps
from tests.hw.owners import CONFIG, Handlers, psn

CONTEXT = {
    "enabled": 1,
    "receive_psn": psn(0),
    "receive_mpr": 2,
    "immediates": 4,
    "receives_posted": 5,
    "sack_bytes": (1 << 20) - 1,
}
IN_ORDER, OUT_OF_ORDER, PER_WORD, SACK = 2, 5, 5, 7


def write(number, *, qp=0, rqmsn=None, **fields):
    """A message of one packet, with an immediate if it has an `rqmsn`."""
    operation = Operation.WRITE_ONLY if rqmsn is None else Operation.WRITE_ONLY_IMMEDIATE
    body = {"dma_len": 8, "rqmsn": rqmsn or 0, "immediate": number}
    packet = {
        "operation": operation,
        "psn": psn(number),
        "held": 1,
        "length": 8,
        "body.write": body,
        **fields,
    }
    return {"qp": qp, "port": CONFIG.ports - 1, "permitted": 1, "packet": packet}


class Rig:
    @classmethod
    async def start(cls, dut):
        rig = cls()
        rig.bench = bench = await Bench.start(dut)
        rig.requests, rig.handlers = bench.source("requests"), Handlers(bench, "responder")
        rig.replies, rig.verdicts = bench.sink("replies"), bench.sink("verdicts")
        # The body of a QP's first `RESET` entry comes from unwritten RAM, and the ledger ignores it.
        bench.set("entries_ready", 1)
        contexts = [command(Op.SET_QP, qp, **CONTEXT) for qp in range(CONFIG.qps)]
        await rig.handlers.after(bench.source("command"), *contexts)
        rig.entries = bench.sink("entries")
        return rig

    async def receive(self, *requests):
        """The cycles of each request's handler."""
        return [cycles for _, cycles in await self.handlers.after(self.requests, *requests)]

    def entered(self, kind, field):
        return [entry[f"body.{field}"] for entry in self.entries.items if entry["kind"] == kind.value]

    def replied(self, field):
        return [reply[f"reply.{field}"] for reply in self.replies.items]


@cocotb.test()
@cocotb.parametrize(qps=[1, CONFIG.qps])
async def a_packet_in_order_takes_three_cycles(dut, qps):
    rig = await Rig.start(dut)
    requests = [write(number, qp=qp) for number in range(8) for qp in range(qps)]
    assert await rig.receive(*requests) == [IN_ORDER] * len(requests)
    assert gaps(rig.requests.cycles) == {3}
    assert [verdict["verdict.place"] for verdict in rig.verdicts.items] == [1] * len(requests)


@cocotb.test()
async def a_whole_window_arrives_before_its_first_packet(dut):
    rig = await Rig.start(dut)
    early = range(1, CONFIG.mpr)
    assert await rig.receive(*map(write, early)) == [OUT_OF_ORDER] * len(early)
    words = len({psn(number) // 32 for number in range(CONFIG.mpr + 1)})
    assert await rig.receive(write(0), write(CONFIG.mpr)) == [OUT_OF_ORDER + words * PER_WORD, IN_ORDER]
    assert rig.entered(EntryKind.PLACED, "answer.psn")[-1] == psn(CONFIG.mpr)
    assert rig.entered(EntryKind.PLACED, "answer.msn")[-1] == CONFIG.mpr


@cocotb.test()
async def a_sack_takes_seven_cycles_a_nack_one_and_an_ack_one_more(dut):
    rig = await Rig.start(dut)
    decided = 3
    assert await rig.receive(write(0, ack_request=1)) == [decided + SACK + 1]
    assert await rig.receive(write(2, ack_request=1)) == [OUT_OF_ORDER + SACK]
    assert await rig.receive(write(2)) == [decided + SACK + 1]
    assert await rig.receive(write(1, trimmed=1, held=0)) == [decided + 1]
    assert rig.replied("operation") == [Operation.SACK] * 3 + [Operation.NACK]
    assert rig.replied("body.sack.bitmap")[:3] == [0b1, 0b101, 0b101]
    assert rig.entered(EntryKind.ANSWER, "answer.psn") == [psn(0)] * 2


@cocotb.test()
async def each_immediate_takes_three_cycles_and_the_search_one(dut):
    rig = await Rig.start(dut)
    assert await rig.receive(write(0, rqmsn=1)) == [OUT_OF_ORDER + PER_WORD + 3 + 1]
    assert await rig.receive(write(3, rqmsn=4), write(2, rqmsn=3)) == [OUT_OF_ORDER] * 2
    assert await rig.receive(write(1, rqmsn=2)) == [OUT_OF_ORDER + PER_WORD + 3 * 3 + 1]
    assert rig.entered(EntryKind.COMPLETION, "completion.immediate") == [0, 1, 2, 3]


@cocotb.test()
async def a_full_lane_or_ledger_draws_nacks(dut):
    rig = await Rig.start(dut)
    await rig.receive(write(0, no_buffer=1, held=0))
    rig.entries.stall = 1
    await rig.receive(*map(write, range(20)))
    rig.entries.stall = 0
    await rig.bench.cycles(30)
    placed = len(rig.entered(EntryKind.PLACED, "answer.psn"))
    refused = 20 - placed
    assert placed and refused
    assert [verdict["verdict.place"] for verdict in rig.verdicts.items] == [1] * placed + [0] * refused
    assert (
        rig.replied("body.nack.reason") == [NackReason.NO_PACKET_BUFFER] + [NackReason.NO_RESOURCE] * refused
    )


@cocotb.test()
async def requests_wait_for_a_lane_that_takes_no_verdict(dut):
    rig = await Rig.start(dut)
    rig.verdicts.stall = 1
    rig.requests.send(*map(write, range(25)))
    await rig.handlers.until_rest()
    assert not rig.requests.idle
    rig.verdicts.stall = 0
    await rig.receive()
    assert [verdict["verdict.place"] for verdict in rig.verdicts.items] == [1] * 25


@cocotb.test()
async def an_entry_that_the_ledger_has_not_taken_keeps_it_busy(dut):
    rig = await Rig.start(dut)
    rig.entries.stall = 1
    await rig.receive(write(0))
    assert rig.bench.get("busy")
    rig.entries.stall = 0
    await rig.bench.cycles(5)
    assert rig.entries.items and not rig.bench.get("busy")


def test_responder():
    simulate(Responder(CONFIG), __name__)
