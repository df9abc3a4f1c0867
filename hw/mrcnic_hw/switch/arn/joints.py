"""Where notifications join a port, and the ports the notifier."""

from collections.abc import Sequence

from amaranth.hdl import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.switch.arn.notices import Avoidance, Notice, NoticeSender
from mrcnic_hw.switch.arn.notifier import Notifier


def arn_members(config: SwitchConfig) -> dict[str, wiring.Member]:
    """What a port gains."""
    members = {
        "heard": Out(stream.Signature(Notice(config), always_ready=True)),
        "avoidance": In(Avoidance(config)),
        "notice": In(Notice(config)),
        "wanted": In(1),
        "sending": Out(1),
    }
    return {"arn": Out(wiring.Signature(members))} if config.arn else {}


def add_notices(
    m: Module,
    config: SwitchConfig,
    port: wiring.Component,
    ingress: wiring.Component,
    to_mac: stream.Interface,
) -> stream.Interface:
    """Returns what stands for `to_mac`."""
    m.submodules.notice_sender = sender = NoticeSender(config)
    wiring.connect(m, ingress.heard, wiring.flipped(port.arn.heard))
    m.d.comb += [
        ingress.avoidance.eq(port.arn.avoidance),
        sender.notice.eq(port.arn.notice),
        sender.wanted.eq(port.arn.wanted),
        port.arn.sending.eq(sender.sending),
        port.taps["notify"].valid.eq(sender.beginning),
        port.steps.arn_frames_out.eq(sender.beginning),
        *forward(sender.beats, to_mac),
    ]
    return sender.frames


def join_notifier(m: Module, notifier: Notifier, ports: Sequence[wiring.Component]) -> None:
    for number, port in enumerate(ports):
        wiring.connect(m, port.arn.heard, notifier.heard[number])
        m.d.comb += [
            port.arn.avoidance.eq(notifier.avoidance),
            port.arn.notice.eq(notifier.notice),
            port.arn.wanted.eq(notifier.wanted[number]),
            notifier.sending[number].eq(port.arn.sending),
        ]
