"""Random settings of a switch's options."""

from contextlib import suppress

from mrcnic_firmware.rules import Match, Rule, Span
from mrcnic_firmware.switch import Schedule
from mrcnic_hw.abi.arn import NOTICE_SOURCE
from mrcnic_hw.abi.pfc import RC_DSCP
from mrcnic_hw.abi.rules import WINDOW
from mrcnic_hw.abi.scheduled import Kind
from mrcnic_model.wire.notice import Notice
from mrcnic_model.wire.scheduled import Tag
from tests.hw.switch import frames

from .settings import coin


def draw_rules(random, config, *, harmless):
    """Few bits count, so that frames match. `harmless` rules drop no frame twice."""
    spans = []
    for _ in range(config.extractors):
        size = random.choice([1, 2])
        ipv4, ipv6 = (2 * random.randrange(random.choice([12, 30, len(WINDOW) // 2])) for _ in range(2))
        spans.append(Span(ipv4 + 2 - size, ipv6 + 2 - size, size))
    rules = []
    while len(rules) < config.rules:
        masks = {span: 1 << random.randrange(8 * span.size) for span in random.choices(spans, k=3)}
        drop = coin(random, 0.3)
        with suppress(ValueError):  # Two spans may overlap, and disagree.
            rule = Rule(
                matches=tuple(Match(span, mask * coin(random, 0.3), mask) for span, mask in masks.items()),
                drop=drop,
                once=(drop and harmless) or coin(random, 0.1),
                traffic_class=random.choice([None, *range(config.classes)]),
                hashed=random.choice([None, tuple(random.sample(spans, random.randrange(len(spans))))]),
            )
            rules.append(rule)
    return rules


def draw_notice(random, config):
    """Mostly sound."""
    first_row = random.choice([*range(0, config.routes, 32)] * 4 + [1, max(config.routes, 32)])
    sound = Notice(NOTICE_SOURCE, first_row, random.getrandbits(32)).pack()
    return random.choice([*[sound] * 8, sound + b"\0", sound[:14] + b"\4" + sound[15:]])


def draw_tagged(random, config, hosts):
    """What an edge might send, with numbers so small that some fit."""
    slot, number = random.randrange(2 * config.containers), random.randrange(8)
    tag, host = Tag(random.choice(list(Kind)), random.getrandbits(8), slot, number), random.randrange(hosts)
    if tag.kind is Kind.DATA or coin(random, 0.1):
        return tag.put_on(frames.frame(host, random.randint(60, 448), dscp=RC_DSCP))
    return tag.note(random.choice([*range(hosts + 1), config.routes + 1]), host + 1, frames.CONTROL)


def set_edges(random, mix, driver, routes):
    """At each port that leads to a host directly. With fewer than three hosts there is only the first."""
    config = mix.bench.switch
    if config.edge_ports:
        groups = enumerate(map(list, routes))
        edges = range(config.edge_ports if len(routes) > 2 else 1)
        rtt_cycles = round(mix.rtt_ns * mix.clock_mhz / 1000)
        # Between NICs no timer may be so short that every container is lost.
        drain_cycles = 4 * config.containers * config.container_cells * mix.switched
        schedule = Schedule(
            dscp=RC_DSCP,
            visit_cycles=random.randint(rtt_cycles // 2, rtt_cycles),
            patience_visits=30 if mix.switched else random.randrange(5),
            timeout_cycles=random.choice([1, 4]) * rtt_cycles + drain_cycles,
        )
        driver.set_edges(
            {group[0]: host for host, group in groups if len(group) == 1 and group[0] in edges}, schedule
        )


def fall_silent(config, driver):
    """Notices would keep the switch from coming to rest."""
    if config.arn:
        driver.set_arn(range(config.ports), period_cycles=0)


def set_options(random, mix, driver):
    config = mix.bench.switch
    if config.rules:
        driver.set_rules(draw_rules(random, config, harmless=mix.switched))
    if config.arn:
        driver.set_arn(range(config.ports), period_cycles=random.choice([60, 200, 1000]))
