"""Random settings of a switch's options."""

from contextlib import suppress

from mrcnic_firmware.rules import Match, Rule, Span
from mrcnic_hw.abi.arn import NOTICE_SOURCE
from mrcnic_hw.abi.rules import WINDOW
from mrcnic_model.wire.notice import Notice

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
