"""Faults that are written into the RTL and the model alike, and a conversation that brings out each.

`plant` makes one copy of both packages that has them all, each behind the switch of `tests.mutants`. Run as
a program that imports that copy, this prints what the two checks make of each fault.
"""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import mrcnic_hw
import mrcnic_model
from mrcnic.checks import Mismatch
from mrcnic.checks.pins.violation import Rule, Violation
from tests.conformance.peer import PMTU
from tests.conformance.rig import REGION_BYTES
from tests.mutants.faults import VARIABLE
from tests.roce.conftest import NARROW
from tests.roce.rig import RcRig


class Fault(NamedTuple):
    """An edit is a file, a piece of it, and what replaces that. There `{}` is the piece and `ON` 0 or 1."""

    rule: Rule
    transports: tuple[str, ...]
    conversation: Callable
    rtl: list[tuple[str, str, str]]
    model: list[tuple[str, str, str]]


def send_past_the_mpr(rig, link):
    link.post(130 * PMTU)


def receive_out_of_order(rig, link):
    rig.send(link.write(2, ack_req=1))


def receive_far_ahead(rig, link):
    rig.send(link.write(70))


def send_two_packets(rig, link):
    link.post(2 * PMTU)


def time_out(rig, link):
    link.post(PMTU)
    rig.run(250)


def receive_twice(rig, link):
    rig.send(link.write(0), link.write(0))


def receive_past_the_region(rig, link):
    place = {"va": rig.target.address + REGION_BYTES - PMTU + 1}
    rig.send(link.write(0, **{"reth" if link.options.transport == "rc" else "body": place}))


def complete_two(rig, link):
    writes = link.post(PMTU, PMTU)
    rig.send(link.answer(1)) if link.options.transport == "rc" else link.finish(writes)


def receive_an_immediate(rig, link):
    link.qp.post_receives(0)
    rig.sync()
    rig.send(link.write(0, imm=7))


BOTH = ("mrc", "rc")
FAULTS = {
    "one packet more than the MPR": Fault(
        Rule.MPR,
        ("mrc",),
        send_past_the_mpr,
        [("engine/requester/sending.py", "state.outstanding < d.mpr", "{} + ON")],
        [("engine/requester/sending.py", "state.outstanding < mpr", "{} + ON")],
    ),
    "a SACK always claims the next PSN": Fault(
        Rule.CLAIM,
        ("mrc",),
        receive_out_of_order,
        [("engine/responder/answers.py", "self._bits | (", "self._bits | ON << 1 | (")],
        [("transports/mrc/responder.py", "sack_bitmap=bitmap", "{} | ON << 1")],
    ),
    "every packet has its message's address": Fault(
        Rule.SEGMENT,
        ("mrc",),
        send_two_packets,
        [("engine/segmenter.py", "wqe.write.va + offset", "wqe.write.va + Mux(ON, 0, offset)")],
        [("transports/mrc/headers.py", "remote_address + request.offset", "{} * (1 - ON)")],
    ),
    "a resend is read from four bytes on": Fault(
        Rule.RESEND,
        BOTH,
        time_out,
        [("engine/segmenter.py", "wqe.address + offset", "{} + 4 * (ON & packet.rtx)")],
        [("engine/segmenter.py", "wqe.bus_address + request.offset", "{} + 4 * (ON and request.rtx)")],
    ),
    "every packet is the one expected": Fault(
        Rule.ONCE,
        ("rc",),
        receive_twice,
        [("transports/rc/receiving.py", "packet.psn - state.expected_psn", "Mux(ON, 0, {})")],
        [
            (
                "transports/rc/responder.py",
                "        state, psn =",
                "        if ON: request.packet.bth.psn = self.qps[request.qp].expected_psn\n{}",
            )
        ],
    ),
    "a region has one byte more": Fault(
        Rule.REGION,
        BOTH,
        receive_past_the_region,
        [("host/regions.py", "region.size - access.p.length", "{} + ON")],
        [("lib/regions.py", "region.size - length", "{} + ON")],
    ),
    "an ACK completes only its last message": Fault(
        Rule.ORDER,
        BOTH,
        complete_two,
        [("host/completer.py", "signaled.read_data", "{} & (last | ~ON)")],
        [("host/completer.py", ".fields.signaled", "{} and (msn + 1 & MSN_MASK == end or not ON)")],
    ),
    "nothing waits for the memory": Fault(
        Rule.PLACEMENT,
        ("rc",),
        receive_an_immediate,
        [("transports/rc/receiving.py", "self.enter(EntryKind.PLACED)", "with m.If(~ON): {}")],
        [("transports/rc/responder.py", "self._ledger.append(Placed(", "ON or {}")],
    ),
    "the timeout has InfiniBand's unit": Fault(
        Rule.TIMEOUT,
        BOTH,
        time_out,
        [("engine/requesting.py", "settings.timeout + state.backoff", "{} + 2 * ON")],
        [("engine/requesting.py", "self.context.timeout + self.backoff", "{} + 2 * ON")],
    ),
    "the MPR is taken for a unit less": Fault(
        Rule.ROOM,
        ("mrc",),
        receive_far_ahead,
        [("engine/responder/admission.py", ">= d.mpr", "{} - ON")],
        [("transports/mrc/responder.py", "MPR_UNIT * state.mpr", "MPR_UNIT * (state.mpr - ON)")],
    ),
    "the last receive is never used": Fault(
        Rule.ROOM,
        ("rc",),
        receive_an_immediate,
        [
            (
                "transports/rc/receiving.py",
                "state.rqmsn == state.rq_posted",
                "(state.rq_posted - state.rqmsn)[:16] <= ON",
            )
        ],
        [
            (
                "transports/rc/responder.py",
                "state.rqmsn == state.rq_posted",
                "state.rq_posted - state.rqmsn & 0xFFFF <= ON",
            )
        ],
    ),
    "no work is signaled": Fault(
        Rule.PROGRESS,
        BOTH,
        complete_two,
        [("host/completer.py", "self.summary.p.signaled", "{} & ~ON")],
        [("host/completer.py", "wqe.fields.signaled", "not ON and {}")],
    ),
}
CASES = [(name, transport) for name, fault in FAULTS.items() for transport in fault.transports]


def plant(folder):
    rtl, model = (
        shutil.copytree(Path(package.__file__).parent, folder / package.__name__)
        for package in (mrcnic_hw, mrcnic_model)
    )
    for number, fault in enumerate(FAULTS.values(), start=1):
        _edit(rtl, fault.rtl, "from tests.mutants.faults import SELECTED", f"(SELECTED == {number})")
        _edit(model, fault.model, "import os", f"(os.environ['{VARIABLE}'] == '{number:x}')")
    with (rtl / "__init__.py").open("a") as top:
        top.write("import tests.mutants.builds\n")


def _edit(package, edits, needs, switch):
    for file, old, new in edits:
        text = (package / file).read_text()
        assert text.count(old) == 1, f"{package.name}/{file} must have `{old}` once"
        (package / file).write_text(f"{needs}\n{text.replace(old, new.replace('ON', switch).format(old))}")


def _converse(fault, transport, number):
    """What the lock step finds, and what the monitor does. The run goes on after a violation."""
    violations = []

    def noting(method):
        def call(*arguments):
            try:
                violations or method(*arguments)
            except Violation as violation:
                violations.append(violation)

        return call

    os.environ[VARIABLE] = f"{number:x}"
    try:
        with closing(RcRig("rtl", config=NARROW, gbps=2.5, memory_ns=500)) as rig:
            adapter = rig.simulation._checks.nodes[0].monitor
            adapter.see, adapter.finish = noting(adapter.see), noting(adapter.finish)
            fault.conversation(rig, (rig.connect if transport == "rc" else rig.connect_mrc)(timeout=6))
            rig.run(10)
        mismatch = None
    except Mismatch as error:
        mismatch = str(error)
    return {"mismatch": mismatch, "violation": violations and [violations[0].rule.name, str(violations[0])]}


if __name__ == "__main__":
    numbers = {name: number for number, name in enumerate(FAULTS, start=1)}
    outcomes = [
        [_converse(FAULTS[name], transport, n) for n in (0, numbers[name])] for name, transport in CASES
    ]
    print(json.dumps(outcomes))
