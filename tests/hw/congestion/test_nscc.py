from types import SimpleNamespace

import cocotb

from mrcnic_hw.abi.commands import UNIT_BYTES, Op
from mrcnic_hw.abi.congestion import SIGNALS, SignalKind
from mrcnic_hw.abi.controllers import CC_PROFILE
from mrcnic_hw.abi.trace import controller_sources
from mrcnic_hw.congestion.nscc import Nscc
from mrcnic_model import messages as model
from tests.bench import Bench, simulate
from tests.hw.host.support import command, gaps
from tests.hw.owners import CONFIG, Handlers
from tests.model.nic.test_nscc import started

CWND, BASE_RTT, TARGET = 100 * UNIT_BYTES, 50, 20
START, NOW = 0xFFF0, 100
PROFILE = {
    "base_rtt": BASE_RTT,
    "target_delay": TARGET,
    "adjust_period": 1000,
    "adjust_units": 200,
    "max_cwnd": 2 * CWND,
    "cwnd_per_tick": 1024,
    "alpha": 160,
    "fi": 500,
    "fi_scale": 64,
}


def signal(kind=SignalKind.SACK, *, delay=TARGET, units=4, **fields):
    return {"kind": kind, "units": units, "timestamp": (NOW - BASE_RTT - delay) % (1 << 16), **fields}


# The last signal's cycles and the window after it, from a fresh QP.
CASES = {
    "disabled": ({"enabled": 0}, [signal()], 4, CWND),
    "nack": ({}, [signal(SignalKind.NACK)], 6, CWND),
    "probe": ({}, [signal(SignalKind.PROBE_ANSWER)], 6, CWND),
    "loss": ({}, [signal(SignalKind.LOSS)], 8, CWND - 4 * UNIT_BYTES),
    "trim": ({}, [signal(SignalKind.TRIM)], 10, CWND - 4 * UNIT_BYTES),
    "quick_trim": ({}, [signal(SignalKind.TRIM, delay=-1)], 10, CWND - 4 * UNIT_BYTES),
    "quick_last_hop_trim": ({}, [signal(SignalKind.LAST_HOP_TRIM, delay=-1)], 10 + 5, CWND - 4 * UNIT_BYTES),
    "marked": ({}, [signal(delay=10, marked=1)], 8, CWND),
    "fair": ({}, [signal()], 10, CWND),
    "gradual": ({}, [signal(delay=10)], 11, CWND),
    "fast": ({}, [signal(delay=0, units=150)], 11, CWND + 150 * 64),
    "still_fast": ({}, [signal(delay=0, units=101), signal(delay=0)], 11, CWND + 105 * 64),
    "nothing_to_divide": ({}, [signal(delay=10, marked=1, units=201)], 11, CWND),
    "at_most": ({"max_cwnd": CWND}, [signal(delay=10, units=201)], 14, CWND),
    "increase": ({}, [signal(delay=10, units=201)], 14 + 32, CWND + 201 * (160 * (TARGET - 10) >> 4) // 100),
    "no_cut": ({}, [signal(delay=30, marked=1)], 10, CWND),
    "decrease": ({}, [signal(delay=16 * 41, marked=1)], 10 + 35, CWND - 100 * (205 * (41 - TARGET) // 41)),
    "least_rtt": ({}, [signal(delay=-1)], 11 + 5, CWND),
    "penalty": ({}, [signal(penalty=64, inflight_units=500)], 8 + 6, CWND - 2 * 64 * 4),
    "restore": ({}, [signal(penalty=64), signal(restore=1)], 10 + 4, CWND),
    "pause": ({"max_cwnd": 512, "packet_bytes": 1024}, [signal(SignalKind.NACK)], 6 + 34, 512),
}


def set_profile(index, **changes):
    return {"op": Op.SET_CC_PROFILE, "index": index}, CC_PROFILE.pack(**PROFILE | changes)


async def start(dut, cwnd=CWND, then=(), **profile):
    bench = await Bench.start(dut)
    handlers = Handlers(bench, "cc_nscc", controller_sources(timed=False))
    bench.set("time_in", START)
    commands = bench.source("command")
    qps = [(command(Op.SET_QP, qp, cc_profile=3, initial_cwnd=cwnd), 0) for qp in range(2)]
    for each, argument in (set_profile(3, **profile), *qps, *then):
        bench.set("profile", argument)
        commands.send(each)
        await commands.drained()
    await handlers.until_rest()
    bench.set("time_in", (1 << 16) + NOW)
    return bench, handlers, bench.source("signals"), bench.sink("answers")


@cocotb.test()
@cocotb.parametrize(case=list(CASES))
async def a_signal_takes_its_cycles(dut, case):
    profile, sent, cycles, cwnd = CASES[case]
    _, handlers, signals, windows = await start(dut, **profile)
    handled = await handlers.after(signals, *sent)
    assert (handled[-1], windows.items[-1]["cwnd"]) == (("signal", cycles - 1), cwnd)


@cocotb.test()
async def the_next_signal_waits_until_the_last_window_is_taken(dut):
    bench, handlers, signals, windows = await start(dut)
    windows.stall = 1
    signals.send(*(signal(SignalKind.LOSS, qp=qp, units=1) for qp in (0, 0, 1, 0, 1, 1)))
    await bench.cycles(50)
    assert len(signals.cycles) == 2
    windows.stall = 0
    await handlers.after(signals)
    assert gaps(signals.cycles[2:]) == {8}
    losses = [(window["qp"], (CWND - window["cwnd"]) / UNIT_BYTES) for window in windows.items]
    assert losses == [(0, 1), (0, 2), (1, 1), (0, 3), (1, 2), (1, 3)]


@cocotb.test()
async def a_qp_takes_the_present_target_of_its_own_profile(dut):
    later = [
        set_profile(2, target_delay=5),
        set_profile(3),
        (command(Op.SET_QP, 1, cc_profile=2, initial_cwnd=CWND), 0),
    ]
    _, handlers, signals, windows = await start(dut, then=later, target_delay=5)
    await handlers.after(signals, *(signal(delay=10, units=201, qp=qp) for qp in (1, 0)))
    fair, proportional = CWND + 201 * PROFILE["fi"] // 100, CASES["increase"][-1]
    assert [window["cwnd"] for window in windows.items] == [fair, proportional]


@cocotb.test()
async def a_decrease_to_below_one_unit_divides_by_one(dut):
    small = {"packet_bytes": 344, "min_cwnd": 16, "adjust_units": 1, "fi": 10}
    _, handlers, signals, windows = await start(dut, 344, **small)
    await handlers.after(signals, signal(units=1), signal(units=1, delay=4000, marked=1))
    assert [window["cwnd"] for window in windows.items] == [344, 344 - 128 + 10]


@cocotb.test()
@cocotb.parametrize(packet_bytes=[344, 4184])
async def windows_and_pauses_around_one_packet_equal_the_models(dut, packet_bytes):
    small = {"packet_bytes": packet_bytes, "min_cwnd": 16, "max_cwnd": 2 * packet_bytes, "adjust_units": 4}
    bench, handlers, signals, windows = await start(dut, packet_bytes, **small)
    profile = SimpleNamespace(**CC_PROFILE.unpack(CC_PROFILE.pack(**PROFILE | small)))
    nscc, random, expected = started(packet_bytes, profile, START), bench.random, []
    for now in range(NOW, 300 * NOW, NOW):
        kind = random.choice([*SIGNALS["window"].always, SignalKind.SACK])
        units, inflight_units = random.choice([0, 1, 17]), random.choice([0, 0, 17])
        timestamp = (now - BASE_RTT - random.choice([0, 9, 15, 30, 900])) % (1 << 16)
        sent = {"units": units, "inflight_units": inflight_units, "timestamp": timestamp}
        sent["marked"] = random.getrandbits(1)
        marked = sent["marked"] and kind is SignalKind.SACK
        pause = nscc.take(model.Signal(0, kind, **sent | {"marked": marked}), profile, now).pause
        expected.append((nscc.cwnd, pause))
        bench.set("time_in", now)
        await handlers.after(signals, {"kind": kind, **sent})
    assert [(window["cwnd"], window["pause"]) for window in windows.items] == expected
    assert len({pause for _, pause in expected}) > 10


def test_congestion():
    simulate(Nscc(CONFIG, "nscc"), __name__)
