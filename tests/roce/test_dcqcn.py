"""DCQCN against the algorithm of Zhu et al. in floating point, with real timers."""

from dataclasses import replace
from random import Random

import pytest

from mrcnic_firmware import Dcqcn
from mrcnic_hw.abi.commands import TICK_NS
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.controllers import profile_register
from mrcnic_model.congestion import dcqcn
from mrcnic_model.lib.settings import fields_of
from mrcnic_model.messages import Signal

from .rig import ROCE, writes

PAPER = Dcqcn(
    min_gbps=0.1,
    additive_gbps=0.04,
    hyper_gbps=0.1,
    fast_recovery_steps=5,
    clamp_target=True,
    alpha_period_ns=55_040,
    increase_period_ns=55_040,
    increase_bytes=300_000,
    cut_period_ns=0,
)
ADAPTER = replace(
    PAPER, clamp_target=False, fast_recovery_steps=1, additive_gbps=0.05, increase_bytes=2 << 20
)
ADAPTER = replace(ADAPTER, alpha_period_ns=1024, cut_period_ns=4096, increase_period_ns=300_032)


class Reference:
    def __init__(self, gains):
        self.gains, self.rate, self.limited = gains, gains.line_gbps, False

    def advance(self, now_ns):
        while self.limited and min(self.alpha_ns, self.increase_ns) <= now_ns:
            if self.alpha_ns <= self.increase_ns:
                self.alpha *= 1 - self.gains.g
                self.alpha_ns += self.gains.alpha_period_ns
            else:
                self.increase_ns += self.gains.increase_period_ns
                self.i += 1
                self.increase()

    def increase(self):
        gains = self.gains
        if min(self.i, self.j) > gains.fast_recovery_steps:
            self.target += (min(self.i, self.j) - gains.fast_recovery_steps) * gains.hyper_gbps
        elif max(self.i, self.j) > gains.fast_recovery_steps:
            self.target += gains.additive_gbps
        self.target = min(self.target, gains.line_gbps)
        self.rate = (self.rate + self.target) / 2

    def sent(self, now_ns, size):
        self.advance(now_ns)
        if self.limited:
            self.bytes += size
            if self.bytes >= self.gains.increase_bytes:
                self.bytes, self.j = 0, self.j + 1
                self.increase()
            self.limited = self.gains.line_gbps - self.rate > 0.001

    def cnp(self, now_ns):
        self.advance(now_ns)
        gains = self.gains
        if not self.limited:
            self.rate = self.target = gains.line_gbps
            self.alpha = gains.initial_alpha
        elif now_ns - self.cut_ns < gains.cut_period_ns:
            return
        elif gains.clamp_target or self.i or self.j:
            self.target = self.rate
        self.rate = max(self.rate * (1 - self.alpha / 2), gains.min_gbps)
        self.alpha += gains.g * (1 - self.alpha)
        self.limited, self.cut_ns, self.i, self.j, self.bytes = True, now_ns, 0, 0, 0
        self.alpha_ns, self.increase_ns = now_ns + gains.alpha_period_ns, now_ns + gains.increase_period_ns


@pytest.mark.parametrize("gains", [PAPER, ADAPTER], ids=["paper", "adapter"])
def test_the_fixed_point_rate_follows_the_reference(gains, record_property):
    """Congestion comes and goes, and the clock wraps."""
    register = profile_register("dcqcn", 1)
    fields = fields_of(register, register.pack(**gains.fields()))
    state, reference, random = dcqcn.Dcqcn(0, None, fields, 0), Reference(gains), Random(1)
    tick, worst, rates = (1 << 32) - 5000, 0, []
    for step in range(60_000):
        tick += random.randrange(1, 12)
        cnp = random.random() < (0.004 if step % 15_000 < 2500 else 0.0001)
        signal = Signal(0, SignalKind.CNP) if cnp else Signal(0, SignalKind.SENT, size=4184)
        state.take(signal, fields, tick % (1 << 32))
        reference.cnp(tick * TICK_NS) if cnp else reference.sent(tick * TICK_NS, 4184)
        rates.append(reference.rate)
        worst = max(worst, abs((state.rate or fields.line_rate) / 1000 / reference.rate - 1))
    record_property("largest error", round(worst, 4))
    assert worst < 0.02 and min(rates) < 30 and len(set(rates)) > 100


def test_the_packets_on_the_wire_follow_the_reference(make_rig):
    gains = replace(PAPER, line_gbps=40, g=1 / 16, alpha_period_ns=12_800, increase_period_ns=12_800)
    gains = replace(gains, additive_gbps=0.5, hyper_gbps=1, increase_bytes=40_000, fast_recovery_steps=2)
    rig = make_rig(config=ROCE, gbps=40, dcqcn=gains, backlog_bytes=3000)
    link, reference = rig.connect(pmtu=1024), Reference(gains)
    link.qp.post(*(link.work(1 << 16) for _ in range(30)))
    rig.run(5)
    allowed = sent = 0
    rates = []
    for step in range(1, 401):
        if step in (1, 6, 11, 100, 150, 160, 290):
            reference.cnp(rig.now_ns + 1000 * rig.put(link.cnp()))
        for _ in writes(rig.run(1)):
            reference.sent(rig.now_ns, 1024 + 88)
            sent += 1024 + 88
        allowed += 1000 * reference.rate / 8
        rates.append(reference.rate)
        if step % 50 == 0:
            assert sent == pytest.approx(allowed, rel=0.03, abs=8000), step
    assert min(rates) < 6 and max(rates[200:]) > 15


def test_the_limit_is_lifted_at_the_line_rate(make_rig):
    rig = make_rig(dcqcn=Dcqcn(line_gbps=2, increase_period_ns=1000))
    link, deaf = rig.connect(), rig.connect(dcqcn=False)
    rig.send(link.cnp(), deaf.cnp())
    assert (link.qp.query()["rate_mbps"], deaf.qp.query()["rate_mbps"]) == (1001, 0)
    rig.run(20)
    link.post(4)
    assert link.qp.query()["rate_mbps"] == 0 and rig.counter("cnps_received") == 2


def cut_twice(make_rig, **gains):
    """A QP at a quarter of 2 Gb/s, whose target is a half."""
    usual = {"line_gbps": 2, "alpha_period_ns": 1_000_000, "increase_period_ns": 1_000_000}
    rig = make_rig(dcqcn=replace(PAPER, **usual | gains))
    link = rig.connect()
    rig.send(link.cnp(), link.cnp())
    return rig, link


def test_bytes_alone_raise_the_target_after_fast_recovery(make_rig):
    rig, link = cut_twice(make_rig, increase_bytes=256, fast_recovery_steps=2, additive_gbps=0.05)
    link.qp.post(link.work(10 * 256))
    assert len(rig.run(100)) == 10
    assert link.qp.query()["rate_mbps"] == pytest.approx(1000 + (10 - 2 - 1) * 50, abs=5)


def test_one_packet_makes_up_for_at_most_64_periods(make_rig):
    rig, link = cut_twice(make_rig, increase_period_ns=10_240, fast_recovery_steps=4, additive_gbps=0.005)
    rig.run(1500)
    link.post(4)
    assert link.qp.query()["rate_mbps"] == pytest.approx(1000 + (64 - 4 - 1) * 5, abs=3)


def test_alpha_decays_once_in_each_period(make_rig):
    rig = make_rig(dcqcn=replace(PAPER, line_gbps=2, g=1 / 256, alpha_period_ns=TICK_NS))
    link = rig.connect()
    for _ in range(2):
        rig.put(link.cnp())
        rig.run(100 * TICK_NS / 1000)
    assert link.qp.query()["rate_mbps"] == pytest.approx(1000 * (1 - (255 / 256) ** 100 / 2), abs=3)


@pytest.mark.parametrize("idle_us", [1000, 300e6, 540e6], ids=["recovering", "half a wrap", "a wrap"])
def test_an_idle_qp_does_not_wait_at_its_former_rate(make_rig, idle_us):
    """At 0.1 Gb/s a packet takes 335 us. The time wraps after 550 s."""
    gains = Dcqcn(line_gbps=40, min_gbps=0.1, additive_gbps=0.5, cut_period_ns=0)
    rig = make_rig(config=ROCE, gbps=40, dcqcn=gains)
    link = rig.connect(pmtu=4096)
    rig.send(*[link.cnp()] * 10)
    assert link.qp.query()["rate_mbps"] == 100
    rig.run(idle_us)
    link.qp.post(link.work(4 * 4096))
    assert len(rig.run(50)) == 4


@pytest.mark.parametrize(
    ("name", "value"), [("g", 0.3), ("min_gbps", 101), ("initial_alpha", 2), ("alpha_period_ns", 0)]
)
def test_a_bad_gain_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=f"^{name} must"):
        Dcqcn(**{name: value})
