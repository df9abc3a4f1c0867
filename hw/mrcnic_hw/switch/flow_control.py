"""Priority flow control at one port: all that a switch gains with lossless classes."""

from amaranth.hdl import Cat, Module, Value
from amaranth.lib import stream, wiring

from mrcnic_hw.abi.classes import TIMER_COUNTERS
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.switch.account import Account
from mrcnic_hw.switch.egress import Egress
from mrcnic_hw.switch.ingress import Ingress
from mrcnic_hw.switch.mesh import each
from mrcnic_hw.switch.pauser import Pauser
from mrcnic_hw.switch.pauses import PauseTimer


def add_flow_control(
    m: Module,
    config: SwitchConfig,
    port: wiring.Component,
    ingress: Ingress,
    egress: Egress,
    to_mac: stream.Interface,
    crowded: Value | None,
) -> Value:
    """Between a port's two halves, and between its output and `to_mac`. Returns whether it is busy.

    admitted, releases -> Account -+-> balances           (each class)
    beats -------------------------+-> Pauser -> to_mac
    pauses -------------> PauseTimer -> paused            (each class)

    While it is `crowded`, the last class counts as above its thresholds.
    """
    m.submodules.pauser = pauser = Pauser(config)
    settings, timers = wiring.flipped(port.settings), []
    wiring.connect(m, settings, pauser.settings)
    wiring.connect(m, egress.beats, pauser.frames)
    m.d.comb += forward(pauser.beats, to_mac)
    for number, balance in zip(config.lossless, ingress.balances, strict=True):
        m.submodules[f"account{number}"] = account = Account(config, number)
        m.submodules[f"timer{number}"] = timer = PauseTimer(config, number)
        timers.append(timer)
        wiring.connect(m, settings, account.settings)
        wiring.connect(m, settings, timer.settings)
        wiring.connect(m, ingress.pauses, timer.pauses)
        m.d.comb += [
            account.number.eq(port.number),
            account.admitted.eq(ingress.offer.admitted),
            account.charge.eq(ingress.offer.charge),
            *each(account.releases, port.releases),
            balance.eq(account.balance),
            egress.paused[number].eq(timer.paused),
        ]
    m.d.comb += [
        *each(pauser.balances, ingress.balances),
        pauser.drained.eq(egress.drained),
        egress.halted.eq(pauser.due),
        port.steps.pause_frames_out.eq(pauser.beginning),
        *(port.steps[name].eq(sum(timer.steps[name] for timer in timers)) for name in TIMER_COUNTERS),
    ]
    if crowded is not None:
        with m.If(crowded & ingress.balances[-1].lossless):
            m.d.comb += [pauser.balances[-1].above_xoff.eq(1), pauser.balances[-1].above_xon.eq(1)]
    return pauser.busy | Cat(timer.busy for timer in timers).any()
