import cocotb
from amaranth.hdl import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.lib.owner import Owner
from tests.bench import Bench, simulate

SOURCES = ("command", "quick", "slow")
ROWS = 3
ITEM = data.StructLayout({"index": range(ROWS), "value": 8})
IGNORED = 0xFF


class Accumulator(wiring.Component):
    """A command sets a row's gain. Every other input folds its value in, so that order shows in the total."""

    command: In(stream.Signature(ITEM))
    quick: In(stream.Signature(ITEM))
    slow: In(stream.Signature(ITEM))
    hold_quick: In(1)
    busy: Out(1)

    def __init__(self):
        super().__init__()
        state, settings = data.StructLayout({"total": 16}), data.StructLayout({"gain": 8})
        self._owner = Owner("sums", SOURCES, rows=ROWS, state=state, settings=settings)
        self.taps = self._owner.taps

    def elaborate(self, platform):
        m, owner = Module(), self._owner
        command = owner.offer_command(self.command)
        quick = owner.offer("quick", self.quick, self.quick.p.index, when=~self.hold_quick)
        slow = owner.offer("slow", self.slow, self.slow.p.index)
        owner.install(m, owner.settings.shape()(command.value[:8]), when=command.value != IGNORED)
        m.d.comb += self.busy.eq(owner.busy)
        total, product = owner.state.total, Signal(16)
        with owner.machine(m):
            with m.State("COMMAND"):
                with m.If(command.value == IGNORED):
                    m.d.comb += owner.discard.eq(1)
                with m.Else():
                    m.d.sync += total.eq(0)
                m.next = "IDLE"
            with m.State("QUICK"):
                m.d.sync += total.eq(total * owner.settings.gain + quick.value)
                m.next = "IDLE"
            with m.State("SLOW"):
                m.d.sync += product.eq(total * owner.settings.gain)
                m.next = "ADD"
            with m.State("ADD"):
                m.d.sync += total.eq(product + slow.value)
                m.next = "IDLE"
        return m


async def start(dut):
    bench = await Bench.start(dut)
    sources = {name: bench.source(name) for name in SOURCES}
    taken, stored = bench.tap("sums"), bench.tap("sums_state")
    sources["command"].send(*({"index": row, "value": 1} for row in range(ROWS)))
    await settle(bench, sources)
    for record in (taken.items, taken.cycles, stored.items, stored.cycles, sources["command"].cycles):
        record.clear()
    return bench, sources, taken, stored


async def settle(bench, sources):
    await bench.until(lambda: all(source.idle for source in sources.values()) and not bench.get("busy"))
    await bench.cycles(1)


@cocotb.test()
async def every_input_sees_all_before_it(dut):
    bench, sources, taken, stored = await start(dut)
    random, queues = bench.random, {}
    for (name, source), stall in zip(sources.items(), (0.9, 0.85, 0.8), strict=True):
        values = [random.choice([IGNORED, 3, 5, 77]) for _ in range(300)]
        queues[name] = [{"index": random.randrange(ROWS), "value": value} for value in values]
        source.stall = stall
        source.send(*queues[name])
    await settle(bench, sources)

    totals, gains, expected = [0] * ROWS, [1] * ROWS, []
    for record in taken.items:
        name = SOURCES[record["source"]]
        row, value = queues[name].pop(0).values()
        if name != "command":
            totals[row] = (totals[row] * gains[row] + value) % (1 << 16)
        elif value == IGNORED:
            continue
        else:
            totals[row], gains[row] = 0, value
        expected.append({"row": row, "state.total": totals[row]})
    assert not any(queues.values())
    assert stored.items == expected


@cocotb.test()
async def an_input_costs_its_handler_and_one_cycle_on_any_row(dut):
    bench, sources, taken, stored = await start(dut)
    for name in ("slow", "quick"):
        sources[name].send(*({"index": row} for row in (0, 0, 1, 0)))
    offered = bench.cycle + 1
    await settle(bench, sources)
    assert [SOURCES[record["source"]] for record in taken.items] == ["quick"] * 4 + ["slow"] * 4
    assert [cycle - offered for cycle in taken.cycles] == [1, 3, 5, 7, 9, 12, 15, 18]
    assert stored.cycles[:-1] == taken.cycles[1:]


@cocotb.test()
async def a_command_is_answered_as_its_row_is_stored(dut):
    bench, sources, taken, stored = await start(dut)
    sources["command"].send({"index": 0}, {"index": 0})
    await settle(bench, sources)
    assert sources["command"].cycles == stored.cycles == [cycle + 2 for cycle in taken.cycles]


@cocotb.test()
async def an_input_that_must_wait_lets_lower_ones_pass(dut):
    bench, sources, _, stored = await start(dut)
    bench.set("hold_quick", 1)
    sources["quick"].send({"value": 1})
    sources["slow"].send({"value": 2})
    await bench.cycles(20)
    bench.set("hold_quick", 0)
    await settle(bench, sources)
    assert [record["state.total"] for record in stored.items] == [2, 3]


def test_owner():
    simulate(Accumulator(), __name__)
