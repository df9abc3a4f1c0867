"""What a case's number decides about its surroundings: the fabric, its speeds and its faults."""

from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from mrcnic.backends.base import OpenPort, Setup
from mrcnic.network import Fault, FaultKind, Network, Switch
from mrcnic.scenario.fabric import Shape, Tier, build_network
from mrcnic_firmware.controller import Routing, Srh
from mrcnic_hw.abi.commands import TICK_NS

from .benches import Bench

THEMES = (
    ("meddler", Routing.ECMP, {"hostile", "outages", "marks", "chores"}),
    ("cable", Routing.STRUCTURED_EV, {"lossy", "outages", "sabotage"}),
    ("star", Routing.SRV6, {"hostile", "rc", "pfc"}),
    ("cable", Routing.ECMP, {"stalls", "sabotage", "rc", "pfc"}),
    ("meddler", Routing.ECMP, {"hostile", "marks", "rc", "pfc", "sabotage"}),
    ("clos", Routing.ADAPTIVE, {"hostile", "outages", "chores"}),
    ("cable", Routing.SRV6, {"stalls", "chores", "large"}),
    ("meddler", Routing.ECMP, {"lossy", "outages", "marks", "chores"}),
    ("clos", Routing.STRUCTURED_EV, {"lossy", "hostile", "rc"}),
    ("switch", Routing.ECMP, {"hostile", "pfc"}),
)
"""The short cases take these in turn: a layout, a routing, and features beside those that they draw."""
SHORT_CASES = 100
"""Those with lower numbers are short. The others amortize their set-up."""
LAYOUTS = {"cable": 20, "meddler": 14, "star": 3, "clos": 2, "switch": 1}
"""How often the long cases take each. A switch costs more than both NICs."""
FEATURES = {
    "lossy": 0.5,
    "outages": 0.25,
    "stalls": 0.3,
    "sabotage": 0.4,
    "hostile": 0.3,
    "marks": 0.6,
    "chores": 0.4,
    "rc": 0.4,
    "pfc": 0.4,
    "large": 0.2,
}

_SHORT_CYCLES, _LONG_CYCLES = 10_000, 100_000
_PIPELINE_CYCLES = 30
_STEP_CYCLES = 200
_HEADER_BYTES = 130
_SHAPES = {"cable": (2, 0, 0), "meddler": (2, 0, 0), "star": (3, 1, 0), "clos": (2, 2, 2)}


@dataclass(frozen=True, kw_only=True)
class Mix:
    bench: Bench
    layout: str
    features: frozenset[str]
    routing: Routing
    srh: Srh
    clock_mhz: float
    gbps: float
    delay_ns: float
    memory_ns: float
    pmtu: int
    """The largest of any QP."""
    start_ns: float
    """Of the traffic. Until then the clocks are stopped, so any time is reached at once."""
    duration_ns: float
    """For so long new work is posted, and faults begin."""

    def __contains__(self, feature):
        return feature in self.features

    def __str__(self):
        features = ", ".join(sorted(self.features)) or "nothing amiss"
        return f"{self.layout} at {self.gbps:g} Gb/s, {self.routing}, PMTU {self.pmtu}: {features}"

    @property
    def switched(self):
        return self.layout in ("star", "clos")

    @property
    def loses_frames(self):
        return self.switched or bool(self.features & {"lossy", "outages", "hostile", "marks"})

    def ns(self, cycles):
        return cycles * 1000 / self.clock_mhz

    @property
    def step_ns(self):
        """How often the hosts post work, and the meddler passes frames on."""
        return self.ns(_STEP_CYCLES * self.stretch)

    @property
    def stretch(self):
        """About how many times longer a small packet takes than at 512 bits."""
        return max(1, 128 / self.bench.nic.data_bits) * len(self.bench.nic.lane_port) ** 0.5

    @property
    def rtt_ns(self):
        hops = {"star": 2, "clos": 4}.get(self.layout, 1)
        hop_ns = self.delay_ns + self.ns(_PIPELINE_CYCLES) + 8 * (self.pmtu / 2 + _HEADER_BYTES) / self.gbps
        return 2 * (hops * hop_ns + self.ns(_PIPELINE_CYCLES) + self.step_ns * (self.layout == "meddler"))

    def spell(self, random, most_ns):
        """When something begins and ends."""
        from_ns = self.start_ns + random.uniform(0.05, 0.7) * self.duration_ns
        return from_ns, from_ns + random.uniform(0.2, 1) * most_ns


def draw_mix(random: Random, bench: Bench, number: int) -> Mix:
    nic, short = bench.nic, number < SHORT_CASES
    layout, routing, features = THEMES[number % len(THEMES)]
    if not short:
        layout, features = random.choices(list(LAYOUTS), list(LAYOUTS.values()))[0], set()
        routing = random.choice(list(Routing))
    if not bench.switch:
        layout = {"star": "meddler", "clos": "cable", "switch": "meddler"}.get(layout, layout)
    elif bench.switch.edge_ports:
        layout, features = {"meddler": "star", "cable": "clos"}.get(layout, layout), features | {"rc"}
    features = features | {name for name, odds in FEATURES.items() if random.random() < odds / (1 + short)}
    features |= {"lossy"} if bench.dry else set()
    features -= set() if nic.roce else {"rc", "pfc"}
    features |= {"hostile"} if layout == "switch" else set()
    features -= {"cable": {"hostile", "marks"}, "meddler": set()}.get(layout, {"marks"})
    if routing is Routing.ADAPTIVE and not (layout in ("star", "clos") and bench.switch.adaptive):
        routing = Routing.ECMP
    clock_mhz = random.choice([100, 250])
    full_gbps = clock_mhz * nic.data_bits / (1280 * len(nic.lane_port))
    mix = Mix(
        bench=bench,
        layout=layout,
        features=frozenset(features),
        routing=routing,
        srh=random.choice(list(Srh)) if routing is Routing.SRV6 else Srh.NONE,
        clock_mhz=clock_mhz,
        gbps=full_gbps * random.choice([*[1] * (3 if short else 10), 0.7, 0.4]),
        delay_ns=random.uniform(10, 100) * 1000 / clock_mhz,
        memory_ns=random.choice([1, 10, 30, 120]) * 1000 / clock_mhz,
        pmtu=min(
            nic.pmtu, random.choice([1024, 2048, 4096] if "large" in features else [256, 256, 256, 512])
        ),
        start_ns=0,
        duration_ns=0,
    )
    cycles = (_SHORT_CYCLES if short else _LONG_CYCLES) * mix.stretch**0.5
    duration_ns = mix.ns(cycles / {"star": 2, "clos": 2, "switch": 1 if short else 4}.get(layout, 1))
    wrap_ns = TICK_NS << random.choice([31, 32, 32])
    return replace(mix, start_ns=wrap_ns - random.uniform(0.2, 0.8) * duration_ns, duration_ns=duration_ns)


def network_for(mix):
    """As the controller sees it: without faults, and with a cable where the meddler sits."""
    hosts, leaves, spines = _SHAPES[mix.layout]
    tiers = (Tier(mix.gbps, mix.delay_ns),) * 3
    return build_network(Shape(hosts=hosts, leaves=leaves, spines=spines, tiers=tiers), mix.bench.nic.ports)


def draw_setup(random, mix):
    """The meddler has every port of both NICs. An intruder has the last port of each plane's first leaf."""
    bench = mix.bench
    network = Network(0, 1, (Switch("switch", 0, 4, ()),), ()) if mix.layout == "switch" else network_for(mix)
    if mix.layout == "switch":
        open_ports = [(0, port) for port in range(bench.switch.ports)]
    elif mix.layout == "meddler":
        network = replace(network, links=())
        open_ports = [(host, port) for port in range(network.planes) for host in (0, 1)]
    else:
        network = replace(network, faults=tuple(_draw_faults(random, mix, range(len(network.links)))))
        leaves = [node for node, each in enumerate(network.switches, network.hosts) if each.name == "leaf0"]
        open_ports = [(node, bench.switch.ports - 1) for node in leaves]
    return Setup(
        network=network,
        nic=bench.nic,
        switches=(bench.switch,) * len(network.switches),
        clock_mhz=mix.clock_mhz,
        memory_latency_ns=mix.memory_ns,
        seed=random.getrandbits(32),
        out_dir=Path(),
        check=True,
        open_ports=tuple(OpenPort(*port, mix.gbps) for port in open_ports),
    )


def _draw_faults(random, mix, links):
    def some_links():
        return tuple(sorted(random.sample(links, random.randint(1, min(len(links), 3)))))

    if "lossy" in mix:
        kinds = [FaultKind.LOSS, FaultKind.CORRUPT, FaultKind.DUPLICATE]
        for kind in random.sample(kinds, random.randint(2, 3)):
            yield Fault(kind, some_links(), rate=random.choice([0.002, 0.01, 0.03]))
        if random.random() < 0.5:
            yield Fault(FaultKind.BIT_ERRORS, some_links(), rate=1e-3 / mix.pmtu)
        if random.random() < 0.7:
            most_ns = mix.rtt_ns * random.choice([0.05, 0.3, 2])
            yield Fault(
                FaultKind.REORDER, some_links(), *mix.spell(random, mix.duration_ns), max_delay_ns=most_ns
            )
        if random.random() < 0.3:
            yield Fault(FaultKind.LOSS, some_links(), *mix.spell(random, 8 * mix.rtt_ns), rate=0.4)
    if "outages" in mix:
        for kind in (FaultKind.BLACKHOLE, FaultKind.DOWN, FaultKind.FLAP, FaultKind.SLOW):
            spell = mix.spell(random, min(30 * mix.rtt_ns, mix.duration_ns / 6))
            values = {"gbps": mix.gbps / 4, "period_ns": 2 * mix.rtt_ns, "down_ns": mix.rtt_ns}
            yield Fault(kind, (random.choice(links),), *spell, **values)
