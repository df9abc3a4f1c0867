"""A transport's congestion controllers, and the junctions that join any number to it."""

from functools import partial

from amaranth.hdl import Module, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import connect
from amaranth.utils import exact_log2

from mrcnic_hw.abi.commands import CC_PROFILES, Op
from mrcnic_hw.abi.controllers import profile_register, slots_of
from mrcnic_hw.assembly import Assembly, Surroundings, send_side
from mrcnic_hw.congestion import messages
from mrcnic_hw.congestion.controller import Controller
from mrcnic_hw.congestion.dcqcn import Dcqcn
from mrcnic_hw.congestion.nscc import Nscc
from mrcnic_hw.congestion.rccc import Rccc
from mrcnic_hw.congestion.telemetry import Telemetry
from mrcnic_hw.lib.junctions import Merge, decode, steer

CLASSES: dict[str, type[Controller]] = {"nscc": Nscc, "dcqcn": Dcqcn, "rccc": Rccc, "telemetry": Telemetry}


def sets_profile(slot: int, command: data.View) -> Value:
    return (command.op == Op.SET_CC_PROFILE) & (command.index[exact_log2(CC_PROFILES) :] == slot)


def _takes(slot: int, command: data.View) -> Value:
    return send_side()(command) | sets_profile(slot, command)


class Congestion:
    """Adds to a transport each of the NIC's controllers that `controls` what it enforces.

    With one controller the junctions are wires. With more, an answer takes one cycle longer.
    """

    def __init__(self, transport: Assembly, controls: str) -> None:
        config = self._config = transport.config
        # The default comes last, so that it also takes the QPs that name none of them.
        self._slots = dict(reversed(slots_of(config, controls).items()))
        self._controllers = [
            transport.add(f"cc_{name}", CLASSES[name](config, name), partial(_takes, slot))
            for name, slot in self._slots.items()
        ]
        name, shape = f"merged_{controls}s", messages.answer(config, controls)
        self._answers = transport.add(name, Merge(name, shape, len(self._slots)))

    def join(
        self, m: Module, around: Surroundings, signals: stream.Interface, answers: stream.Interface
    ) -> None:
        parts = steer(m, signals, signals.p.cc, list(self._slots.values()))
        for place, controller, part, merged in zip(
            self._slots.items(), self._controllers, parts, self._answers.i, strict=True
        ):
            connect(m, part, controller.signals)
            connect(m, controller.answers, merged)
            m.d.comb += [
                controller.time.eq(around.time),
                controller.enabled.eq(around.registers.control.enabled),
                controller.profile.eq(getattr(around.registers, profile_register(*place).name)),
            ]
        connect(m, self._answers.o, answers)

    def advise(self, m: Module, responder: wiring.PureInterface, kind: str = "receiver") -> None:
        """Join the controllers' receiver sides to a responder's `advising`."""
        arrivals, chosen = responder.arrivals, decode(responder.arrivals.p.cc, list(self._slots.values()))
        for name, own in zip(self._slots, chosen, strict=True):
            m.submodules[f"cc_{name}_{kind}"] = receiver = CLASSES[name].RECEIVER(self._config)
            m.d.comb += [receiver.arrivals.valid.eq(arrivals.valid & own), receiver.arrivals.p.eq(arrivals.p)]
            with m.If(own):
                m.d.comb += responder.advice.eq(receiver.advice)
