from collections import Counter

import cocotb
import pytest

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.host.regions import RegionCheck
from tests.bench import Bench, parameters, simulate
from tests.hw.host.support import CONFIGS, carry_out, command, gaps, settle


def draw_region(random, config, index):
    size = random.choice([0, 1, 4096, random.getrandbits(15), (1 << config.address_bits) - 1])
    return {
        "enabled": random.random() < 0.9,
        "remote_write": random.random() < 0.9,
        "pd": random.getrandbits(8),
        "key": random.getrandbits(32) // config.regions * config.regions + index,
        "start": random.choice([0, (1 << 32) - 8, random.getrandbits(64), (1 << 64) - max(size, 1)]),
        "size": size,
        "bus_address": random.getrandbits(config.address_bits),
    }


def draw_access(random, region):
    """At or just beyond either end of the region, or with one bit of something wrong."""
    length = random.choice([1, 1, 8, 4096, (1 << 32) - 1])
    offset = random.choice([0, region["size"] - length]) + random.choice([-1, 0, 0, 0, 1])
    access = {"key": region["key"], "pd": region["pd"], "va": (region["start"] + offset) % (1 << 64)}
    if random.random() < 0.3:
        name, bits = random.choice([("key", 32), ("pd", 8), ("va", 64)])
        access[name] ^= 1 << random.randrange(bits)
    return {**access, "length": length}


def first_fault(region, access, remote):
    faults = {
        "disabled": not region["enabled"],
        "key": region["key"] != access["key"],
        "pd": region["pd"] != access["pd"],
        "read only": remote and not region["remote_write"],
        "below": access["va"] < region["start"],
        "beyond": access["va"] - region["start"] + access["length"] > region["size"],
    }
    return next((name for name, applies in faults.items() if applies), None)


@cocotb.test()
async def checks_each_access_against_the_table_as_it_stood(dut):
    config, remote = parameters()
    bench = await Bench.start(dut)
    random, rows = bench.random, range(config.regions)
    commands, accesses = bench.source("command"), bench.source("accesses", 0.2)
    results = bench.sink("results", 0.4)

    settings, sent = [], []

    def set_region(index):
        settings.append((index, draw_region(random, config, index)))
        return command(Op.SET_REGION, index, **settings[-1][1])

    await carry_out(commands, *map(set_region, rows))
    for _ in range(100):
        for _ in range(8):
            sent.append(draw_access(random, dict(settings)[random.choice(rows)]))
            accesses.send({**sent[-1], "cargo": len(sent)})
        await bench.cycles(random.randrange(20))
        commands.send(set_region(sent[-1]["key"] % config.regions))
        await accesses.drained()
    await settle(bench, commands)

    assert not set(commands.cycles) & set(accesses.cycles)
    assert [result["cargo"] for result in results.items] == list(range(1, len(sent) + 1))
    faults = Counter()
    for access, cycle, result in zip(sent, accesses.cycles, results.items, strict=True):
        table = dict(
            setting for setting, taken in zip(settings, commands.cycles, strict=True) if taken < cycle
        )
        region = table[access["key"] % config.regions]
        fault = first_fault(region, access, remote)
        faults[fault] += 1
        assert result["passed"] == (fault is None), (fault, access, region)
        if fault is None:
            address = region["bus_address"] + access["va"] - region["start"]
            assert result["address"] == address % (1 << config.address_bits)
    assert len(faults) == 6 + remote, faults


@cocotb.test()
async def keeps_its_latency_and_rate(dut):
    bench = await Bench.start(dut)
    commands, accesses, results = bench.source("command"), bench.source("accesses"), bench.sink("results")
    await carry_out(commands, command(Op.SET_REGION, 0))
    accesses.send(*[{"key": 0}] * 10)
    await settle(bench, accesses)
    assert results.cycles == [cycle + 3 for cycle in accesses.cycles]
    assert gaps(results.cycles) == {2}


@cocotb.test()
async def a_guest_reads_between_its_accesses_and_can_hold_off_a_change(dut):
    bench = await Bench.start(dut)
    commands, accesses, results = bench.source("command"), bench.source("accesses"), bench.sink("results")
    await carry_out(commands, *(command(Op.SET_REGION, index, pd=index + 5) for index in range(2)))
    accesses.send(*[{"key": 0}] * 10)
    guest = bench.source("guests0_index")
    guest.send(*[1] * 5)
    await settle(bench, accesses, guest)
    assert gaps(results.cycles) == gaps(guest.cycles) == {2} and guest.cycles[0] == accesses.cycles[0] + 1

    bench.set("guests0_lock", 1)
    commands.send(command(Op.SET_REGION, 1, pd=9))
    guest.send(1)
    await settle(bench, guest)
    assert len(commands.cycles) == 2 and bench.get("guests0_row")["pd"] == 6
    bench.set("guests0_lock", 0)
    await commands.drained()
    guest.send(1)
    await settle(bench, guest)
    assert bench.get("guests0_row")["pd"] == 9


@pytest.mark.parametrize(("name", "remote"), [("ecp5", True), ("wide", False)])
def test_region_check(name, remote):
    config = CONFIGS[name]
    simulate(
        RegionCheck(config, 12, length_bits=32, remote=remote, guests=1),
        __name__,
        parameters=(config, remote),
    )
