"""One case, from its bench and number to its verdict."""

import gc
import random as any_random
from collections import Counter
from contextlib import closing
from itertools import combinations
from random import Random

from mrcnic.backends.rtl import RtlSimulation
from mrcnic.backends.rtl.trace import checker_for
from mrcnic.checks import CHECK_FAILURES
from mrcnic.errors import DesignError
from mrcnic.scenario.routing import controller_for
from mrcnic_firmware import CqOverflow, DriverError, EventsLost, QpOptions, Write
from mrcnic_firmware.controller import Routing
from mrcnic_firmware.switch import SwitchDriver
from mrcnic_hw.abi.commands import TICK_NS
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import nic_registers
from mrcnic_hw.abi.switch import switch_registers

from . import chores, pools, sabotage
from .connection import Connection
from .failure import BrokenPromise, CaseFailed
from .hosts import Host
from .lone_switch import LoneSwitchCase
from .mix import SHORT_CASES, draw_mix, draw_setup, network_for
from .registers import compare_registers, scramble_registers
from .settings import coin, draw_congestion, draw_nic_settings, set_up_switch
from .switch_options import fall_silent, set_edges, set_options
from .uet_case import UetCase
from .watch import Watch
from .wires import Intruder, Meddler

PATIENCE_TIMEOUTS = 200
"""With work pending, so many of the longest timeout in which no write completes are a hang.

While a QP is paced, its longest pause counts as one timeout."""
_LONGEST_PAUSE_BITS = 0xFFFF * 512
_DRY_CONNECTIONS, _MOST_DEATHS = 5, 2


def run_case(bench, number, *, builder=None, start=RtlSimulation):
    """Run it, and return how often it reached each bin. Whatever the RTL does wrong raises `CaseFailed`.

    `builder` compiles the designs in place of the usual `Builder`. `start` takes the arguments of
    `RtlSimulation`. The result depends on nothing but the bench, the number and the sources.
    """
    random = Random(f"{bench.name}/{number}")
    any_random.seed(random.getrandbits(64))  # The switch's test frames take their payload from there.
    mix = draw_mix(random, bench, number)
    kind = UetCase if bench.nic.uet else LoneSwitchCase if mix.layout == "switch" else _Case
    case = kind(random, mix, number)
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        with closing(start(draw_setup(random, mix), builder=builder, make_checker=case.watch)) as simulation:
            case.run(simulation)
    except (BrokenPromise, *CHECK_FAILURES, DesignError, DriverError) as error:
        raise CaseFailed(
            f"case {number} on {bench.name} ({mix}) failed: {error}\n"
            f"Repeat it with: python -m tests.campaign case {bench.name} {number}"
        ) from error
    finally:
        gc.set_threshold(*thresholds)
    return +case.bins


class _Case:
    def __init__(self, random, mix, number):
        self._random, self._mix, self._network = random, mix, network_for(mix)
        self.bins, self._checkers, self._widowed = Counter(), [], {}
        self._sabotage_turn = 3 * number
        self._sabotages = 16 if number < SHORT_CASES else 24

    def watch(self, name, config, pinout):
        if isinstance(config, NicConfig):
            layouts = {tap: channel.layout for tap, channel in pinout.taps.items()}
            self._checkers.append(Watch(name, config, layouts, self.bins))
        else:
            self._checkers.append(checker_for(name, config, pinout))
        return self._checkers[-1]

    def run(self, simulation):
        self._simulation = simulation
        self._set_up()
        self._carry()
        for driver in self._switches:
            fall_silent(self._mix.bench.switch, driver)
        for end in self._widowed.values():
            pools.count_held(end, self.bins)
        for connection in (*self._connections, *self._widowed):
            connection.close()
        self._overflow_a_cq(self._random.choice(self._hosts))
        self._come_to_rest()
        for host in self._hosts:
            pools.require_all_back(host)
            pools.count_refusals(host, self.bins)
        self._compare_registers()
        self._count()

    def _set_up(self):
        random, mix, simulation = self._random, self._mix, self._simulation
        controller = controller_for(self._network, mix.routing, mix.srh, 6)
        self._switches = [SwitchDriver(bus, mix.bench.switch) for bus in simulation.switches]
        for index, driver in enumerate(self._switches):
            controller.set_up(index, driver)
            set_up_switch(random, mix, driver)
            set_options(random, mix, driver)
            if (switch := self._network.switches[index]).name.startswith("leaf"):
                set_edges(random, mix, driver, switch.routes)
        settings = draw_nic_settings(random, mix)
        self._hosts = [
            Host(random, number, device, self._checkers[number], settings)
            for number, device in enumerate(simulation.hosts)
        ]
        simulation.start()

        congestions = [draw_congestion(random, mix) for _ in range(3)]
        pairs = list(combinations(self._hosts, 2))
        forging = "hostile" in mix and mix.layout == "meddler"
        count = random.randint(3 if forging or mix.switched or mix.features & {"sabotage", "rc"} else 1, 5)
        count = _DRY_CONNECTIONS if mix.bench.dry else count
        bare = random.randrange(2 * count)  # At most one, which takes the last congestion profile.
        self._connections = [
            Connection(
                random,
                mix,
                pairs[pd % len(pairs)],
                controller,
                congestions,
                self.bins,
                pd=pd,
                forged=forging and pd < 2,
                bare=pd == bare,
            )
            for pd in range(count)
        ]
        self._ends = [end for connection in self._connections for end in connection.ends]
        self._congestion = self._ends[0].options.congestion
        victims = {(end.host.number, end.qp.index) for end in self._ends if end.forged}
        self._stranger = (
            Meddler(random, mix, simulation.plugs, victims)
            if mix.layout == "meddler"
            else Intruder(random, mix, simulation.plugs, len(self._hosts))
        )

    def _carry(self):
        random, mix, simulation = self._random, self._mix, self._simulation
        patience_ns = PATIENCE_TIMEOUTS * max(connection.timeout_ns for connection in self._connections)
        patience_ns += _LONGEST_PAUSE_BITS / mix.gbps * ("pfc" in mix and "lossy" in mix)
        self._advance(mix.start_ns)
        began_ns = seen_ns = self._progress_ns = simulation.now_ns
        steps, step, waited_ns = mix.duration_ns / mix.step_ns, 0, 0
        while (posting := (step := step + 1) <= steps) or self._busy:
            if posting:
                self._interfere(steps)
            for connection in self._connections:
                connection.step(simulation.now_ns, posting=posting)
            self._advance(simulation.now_ns + mix.step_ns)
            self._stranger.step(simulation.now_ns, active=posting)
            if coin(random, 0.2):
                for host in self._hosts:
                    host.nic.poll_events()
            if not self._busy:
                self._progress_ns = simulation.now_ns
            slowness = max(connection.slowness for connection in self._connections)
            waited_ns = (waited_ns + mix.step_ns / slowness) * (self._progress_ns == seen_ns)
            seen_ns = self._progress_ns
            if waited_ns > patience_ns:
                stuck = "; ".join(f"{end}: {end.qp.query()}" for end in self._ends if end.pending)
                raise BrokenPromise(f"nothing has completed for {patience_ns / 1000:,.0f} us. {stuck}")
        for bits in (16, 32):
            wrap_ns = TICK_NS << bits
            self.bins["wrap", f"{bits}-bit time"] += began_ns // wrap_ns != self._progress_ns // wrap_ns

    @property
    def _busy(self):
        return any(connection.busy for connection in self._connections)

    def _interfere(self, steps):
        random, mix = self._random, self._mix
        if "stalls" in mix and coin(random, 0.1):
            share, longest = random.choice([(0, 1), (0.1, 1), (0.5, 2), (0.3, 20), (0.2, 1000), (0.7, 200)])
            random.choice(self._hosts).device.stall_memory(share, longest, random.getrandbits(64))
            self.bins["fault", "memory stall"] += share > 0
        if "sabotage" in mix and coin(random, self._sabotages / steps):
            connection = random.choice(
                [each for each in self._connections if each.healthy] or self._connections
            )
            kind = sabotage.KINDS[self._sabotage_turn % len(sabotage.KINDS)]
            self._sabotage_turn += 1
            kind(random, connection, random.choice(connection.ends))
        if mix.bench.dry:
            self._kill_or_reset(steps)
        if "chores" in mix and coin(random, min(0.5, 100 / steps)):
            chores.tend_qp(random, random.choice(self._ends + 3 * list(filter(chores.bad_evs, self._ends))))
            if mix.routing is Routing.ADAPTIVE:
                index = random.randrange(len(self._switches))
                chores.tend_switch(
                    random, self._switches[index], self._network.switches[index].routes, adaptive=True
                )

    def _kill_or_reset(self, steps):
        """A peer dies most readily when it has left holes. Its QP waits until all others have finished."""
        random = self._random
        connection = random.choice(self._connections)
        survivor, end = random.sample(connection.ends, 2)
        has_holes = survivor.qp.index in survivor.host.watch.pools["responder"].held
        if connection.healthy and len(self._widowed) < _MOST_DEATHS and coin(random, has_holes + 1 / steps):
            connection.kill(end, self._stranger if self._mix.layout == "meddler" else None)
            self._widowed[connection] = survivor
            self._connections.remove(connection)
            self._ends = [end for each in self._connections for end in each.ends]
            self.bins["fault", "dead peer"] += 1
        elif coin(random, 4 / steps):
            connection.renew()
            self.bins["fault", "reset"] += 1

    def _advance(self, until_ns):
        """Each completion is judged in the cycle of its writing."""
        simulation = self._simulation
        while simulation.now_ns < until_ns:
            for host in simulation.advance(until_ns):
                if self._hosts[host].poll():
                    self._progress_ns = simulation.now_ns

    def _overflow_a_cq(self, host):
        """A QP that is its own peer has more work flushed than its CQ holds."""
        host.nic.poll_events()
        cq = host.nic.create_cq(8, may_overflow=True)
        qp = host.nic.create_qp(cq, QpOptions(congestion=self._congestion))
        qp.connect(qp.attributes)
        qp.post_receives(*range(self._random.randint(1, 12)))
        qp.fail()
        qp.post(*[Write()] * 8)
        self._come_to_rest()
        if not {CqOverflow(cq.index), EventsLost()} & set(host.nic.poll_events()):
            raise BrokenPromise(f"host{host.number} did not report that a CQ overflowed")

    def _come_to_rest(self):
        mix, simulation = self._mix, self._simulation
        limit_ns = simulation.now_ns + PATIENCE_TIMEOUTS * mix.rtt_ns + 2 * _LONGEST_PAUSE_BITS / mix.gbps
        while not simulation.settle(mix.step_ns) or self._stranger.step(simulation.now_ns, active=False):
            self._advance(simulation.now_ns + mix.step_ns)
            if simulation.now_ns > limit_ns:
                raise BrokenPromise("all QPs have been reset, and the fabric does not come to rest")

    def _compare_registers(self):
        bench, simulation = self._mix.bench, self._simulation
        nodes = [("NIC counter", host, nic_registers(bench.nic)) for host in simulation.hosts]
        nodes += [("switch counter", bus, switch_registers(bench.switch)) for bus in simulation.switches]
        scramble_registers(self._random, *nodes[0][1:])
        self._come_to_rest()
        for (group, bus, registers), checker in zip(nodes, self._checkers, strict=True):
            for name, count in compare_registers(bus, checker.model, checker, registers).items():
                self.bins[group, name] += count

    def _count(self):
        mix, bins = self._mix, self.bins
        faults = self._simulation._setup.network.faults
        for fault, hits in zip(faults, self._simulation.statistics().fault_hits, strict=True):
            bins["fault", fault.kind.value] += hits
        if mix.switched:
            bins["routing", mix.routing.value] += 1
        for end in self._ends:
            bins["balancer", end.options.balancer] += end.options.transport == "mrc"
        bins["width", str(mix.bench.nic.data_bits)] += 1
        bins["total", "cases"] += 1
