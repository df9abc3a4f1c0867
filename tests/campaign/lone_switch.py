"""A case with no NIC: one switch, with random routes and an intruder at every port."""

from collections import Counter

from mrcnic.backends.rtl.trace import checker_for
from mrcnic_firmware.switch import SwitchDriver
from mrcnic_hw.abi.arn import ARN_OUTCOME_COUNTERS
from mrcnic_hw.abi.classes import PFC_OUTCOME_COUNTERS
from mrcnic_hw.abi.rules import RULE_OUTCOME_COUNTERS
from mrcnic_hw.abi.switch import OUTCOME_COUNTERS, switch_registers

from . import chores
from .failure import BrokenPromise
from .registers import compare_registers, scramble_registers
from .settings import coin, set_up_switch
from .switch_options import fall_silent, set_edges, set_options
from .wires import Intruder

_HOSTS = 6
_PATIENCE_STEPS = 10_000


class LoneSwitchCase:
    def __init__(self, random, mix, number):
        self._random, self._mix, self.bins = random, mix, Counter()

    def watch(self, name, config, pinout):
        self._checker = checker_for(name, config, pinout)
        return self._checker

    def run(self, simulation):
        random, mix, config = self._random, self._mix, self._mix.bench.switch
        [bus], plugs = simulation.switches, simulation.plugs
        driver = SwitchDriver(bus, config)
        ports = range(config.ports)
        routes = [ports[port : port + 1] for port in ports] + [ports, ports[random.randrange(3) :][:3]]
        driver.set_routes(routes[:_HOSTS])
        set_up_switch(random, mix, driver)
        set_edges(random, mix, driver, routes[:_HOSTS])
        simulation.start()
        intruders = [Intruder(random, mix, [plug], _HOSTS) for plug in plugs]
        for _ in range(4):
            driver.set_srv6(enable=coin(random, 0.8))
            driver.set_hop_field(offset=random.randrange(28), width=random.choice([0, 0, 1, 2, 4]))
            driver.set_queueing(
                trim_bytes=random.randint(60, 200), control_burst_bytes=random.randrange(4096)
            )
            driver.set_adaptive(
                enable=config.adaptive and coin(random, 0.7), slack_bytes=random.randrange(999)
            )
            set_options(random, mix, driver)
            bus.read_register(0)
            for _ in range(round(mix.duration_ns / mix.step_ns / 4)):
                for intruder in intruders:
                    intruder.step(simulation.now_ns, active=True)
                if coin(random, 0.3):
                    chores.tend_switch(random, driver, routes, adaptive=config.adaptive)
                    random.choice(plugs).set_carrier(coin(random, 0.7))
                simulation.advance(simulation.now_ns + mix.step_ns)
            fall_silent(config, driver)
            if not simulation.settle(_PATIENCE_STEPS * mix.step_ns):
                raise BrokenPromise("the switch does not come to rest")

        registers = switch_registers(config)
        scramble_registers(random, bus, registers)
        simulation.settle(_PATIENCE_STEPS * mix.step_ns)
        counters = compare_registers(bus, self._checker.model, self._checker, registers)
        outcomes = OUTCOME_COUNTERS | PFC_OUTCOME_COUNTERS | RULE_OUTCOME_COUNTERS | ARN_OUTCOME_COUNTERS
        fates = sum(counters.get(name, 0) for name in outcomes)
        # An edge makes notes of its own, and may give a frame up.
        if not config.edge_ports and fates != sum(intruder.frames for intruder in intruders):
            raise BrokenPromise(f"the switch accounts for {fates} frames, and was sent more or fewer")
        self.bins.update({("switch counter", name): count for name, count in counters.items()})
        self.bins["total", "cases"] += 1
