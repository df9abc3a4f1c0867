import cocotb

from mrcnic_hw.abi.blocks import OPTIONS, Block, RegisterMap
from mrcnic_hw.abi.records import COUNTER_BASE, Access, Doorbell, Field, Register, reserved
from mrcnic_hw.lib.axi import RESPONSE_OKAY, RESPONSE_SLAVE_ERROR
from mrcnic_hw.lib.registers import RegisterFile
from tests.bench import Bench, simulate

SETTING, STATUS, SECRET, KICK, NOTHING = 0x00, 0x10, 0x20, 0x30, 0x7FC
RING, READ, STRIDE = 0x2000, 0x3000, 0x4000
OPTION = Block("rc", OPTIONS["rc"], counters={"fourth": "", "fifth": ""})
MAP = RegisterMap(
    "example",
    [
        Register(
            "setting",
            SETTING,
            Access.READ_WRITE,
            "",
            Field("a", 8, "", 7),
            reserved(8),
            Field("b", 24, "", 1 << 20),
        ),
        Register("status", STATUS, Access.READ, "", Field("wide", 40, "")),
        Register("secret", SECRET, Access.WRITE, "", Field("value", 32, "")),
        Register("kick", KICK, Access.ACTION, "", Field("value", 12, "")),
        Doorbell("ring", RING, "qps", "", Field("index", 16, "")),
        Doorbell("read", READ, "cqs", "", Field("index", 16, "")),
    ],
    {"first": "", "second": "", "third": ""},
    [OPTION],
    {"qps": 1 << 16, "cqs": 4},
)


class Master:
    def __init__(self, bench, stall=0.0):
        self.bench = bench
        self.aw, self.w, self.ar = (bench.source(f"bus_{name}", stall) for name in ("aw", "w", "ar"))
        self.b, self.r = bench.sink("bus_b", stall), bench.sink("bus_r", stall)

    def post(self, address, value, strobes=0xF):
        self.aw.send({"addr": address})
        self.w.send({"data": value, "strb": strobes})

    async def write(self, address, value, strobes=0xF):
        self.post(address, value, strobes)
        return (await self.b.recv())["resp"]

    async def read(self, address):
        self.ar.send({"addr": address})
        answer = await self.r.recv()
        assert answer["resp"] == RESPONSE_OKAY
        return answer["data"]


@cocotb.test()
async def each_kind_of_register_keeps_to_its_access(dut):
    bench = await Bench.start(dut)
    bus, tap = Master(bench, stall=0.5), bench.tap("registers")
    bench.set("fields_status", {"wide": 0xAB_1234_5678})
    assert [await bus.read(SETTING), await bus.read(SETTING + 4)] == [7, 0x10]

    writes = {
        SETTING: 0x3456_0012,
        SETTING + 4: 0xFFFF_FF9A,
        STATUS: 1,
        SECRET: 0xCAFE,
        NOTHING: 2,
        COUNTER_BASE: 3,
    }
    for address, value in writes.items():
        assert await bus.write(address, value) == RESPONSE_OKAY
    assert bench.get("fields_setting") == {"a": 0x12, "b": 0x9A_3456}
    assert bench.get("fields_secret") == {"value": 0xCAFE}
    assert tap.items == [{"address": address, "data": value} for address, value in writes.items()]

    reads = {SETTING: 0x3456_0012, SETTING + 4: 0x9A, STATUS: 0x1234_5678, STATUS + 4: 0xAB}
    reads |= dict.fromkeys([SECRET, KICK, NOTHING, COUNTER_BASE, COUNTER_BASE + 12, 0xFFC], 0)
    assert {address: await bus.read(address) for address in reads} == reads


@cocotb.test()
async def a_partial_write_is_refused_and_does_nothing(dut):
    bench = await Bench.start(dut)
    bus, kicks, tap = Master(bench), bench.sink("fields_kick"), bench.tap("registers")
    assert await bus.write(SETTING, 0xFF, strobes=0x7) == RESPONSE_SLAVE_ERROR
    assert await bus.write(KICK, 1, strobes=0x1) == RESPONSE_SLAVE_ERROR
    assert await bus.read(SETTING) == 7
    assert not kicks.items
    assert not tap.items


@cocotb.test()
async def an_action_is_answered_once_it_is_taken(dut):
    bench = await Bench.start(dut)
    bus, kicks = Master(bench), bench.sink("fields_kick", stall=1.0)
    for value in range(20):
        bus.post(KICK, value)
    assert await bus.read(SETTING) == 7
    await bench.cycles(20)
    assert not bus.b.items

    kicks.stall = 0.6
    await bench.until(lambda: len(bus.b.items) == 20)
    assert kicks.items == [{"value": value} for value in range(20)]
    assert bus.b.cycles == [cycle + 1 for cycle in kicks.cycles]


@cocotb.test()
async def a_counter_shows_every_step_before_its_read(dut):
    bench = await Bench.start(dut)
    bus = Master(bench)
    for total in range(1, 12):
        bench.set("count_third", 3)
        await bench.cycles(1)
        bench.set("count_third", 0)
        await bench.cycles(total % 4)
        assert await bus.read(MAP.counter_address("third")) == 3 * total
    assert await bus.read(MAP.counter_address("second")) == 0


@cocotb.test()
async def a_block_shows_its_id_and_has_counters_of_its_own(dut):
    bench = await Bench.start(dut)
    bus = Master(bench)
    bench.set("count_fifth", 1)
    await bench.cycles(5)
    bench.set("count_fifth", 0)
    await bus.write(OPTION.offset, 0)
    assert [await bus.read(OPTION.offset), await bus.read(OPTIONS["pfc"])] == [OPTION.id, 0]
    assert [await bus.read(MAP.counter_address(name)) for name in MAP.counters] == [0, 0, 0, 0, 5]


@cocotb.test()
async def a_page_rings_its_own_queue_and_reaches_nothing_else(dut):
    bench = await Bench.start(dut)
    bus, kicks = Master(bench), bench.sink("fields_kick")
    rings, reads = bench.sink("fields_ring"), bench.sink("fields_read")
    for page in (RING, RING + 0xFFFF * STRIDE, READ + 3 * STRIDE, READ + 4 * STRIDE, 5 * STRIDE):
        for offset in (SETTING, 4, SECRET, KICK, 0x800):
            await bus.write(page + offset, 0xFFFF_FFFF)
            assert await bus.read(page + offset) == 0
    assert rings.items == [{"index": 0xFFFF, "queue": 0}, {"index": 0xFFFF, "queue": 0xFFFF}]
    assert reads.items == [{"index": 0xFFFF, "queue": 3}]
    assert (kicks.items, bench.get("fields_secret"), await bus.read(SETTING)) == ([], {"value": 0}, 7)


@cocotb.test()
async def a_write_and_a_read_take_three_cycles(dut):
    bench = await Bench.start(dut)
    bus = Master(bench)
    bench.sink("fields_kick")
    for address in (SETTING, KICK, KICK, SECRET):
        bus.post(address, 0)
        bus.ar.send({"addr": address})
    await bench.until(lambda: len(bus.b.items) == 4)
    assert bus.b.cycles == bus.r.cycles == [bus.ar.cycles[0] + 2 + 3 * n for n in range(4)]
    assert bus.aw.cycles == bus.w.cycles == [cycle - 1 for cycle in bus.b.cycles]


def test_register_file():
    simulate(RegisterFile(MAP, {"third": 3}), __name__)
