"""A case fails when a promise is broken behind the model's back, and says how to repeat it."""

import pytest

from tests.bench.launch import require_verilator

from . import case, end, hosts, wires
from .__main__ import main
from .benches import BENCHES
from .failure import CaseFailed

ROCE, MEDDLED, SABOTAGED = BENCHES["roce"], 7, 3
IMPATIENT = 4
"""A meddled case whose timeouts are short, and in which no QP is paced."""


@pytest.fixture(autouse=True)
def verilator():
    require_verilator()


def change(monkeypatch, owner, name, wrapper):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: wrapper(original, *given, **named))


def fails(complaint, number=MEDDLED):
    with pytest.raises(CaseFailed, match=complaint):
        case.run_case(ROCE, number)


def test_a_wrong_byte_fails_with_a_command_that_repeats_it(monkeypatch, capsys):
    change(monkeypatch, hosts.Host, "write", lambda write, host, at, data: write(host, at, data[:-1] + b"x"))
    with pytest.raises(CaseFailed, match="its data is not in place") as failure:
        case.run_case(ROCE, MEDDLED)
    assert main(str(failure.value).rpartition("python -m tests.campaign ")[2].split()) == 1
    assert capsys.readouterr().err == f"{failure.value}\n"


def test_a_byte_between_two_writes_fails(monkeypatch):
    def dirty(end_lap, own):
        if gaps := sorted({work.sink + work.length for work in own._lap} - {work.sink for work in own._lap}):
            own.peer._sink_view[gaps[0] % end.SINK_BYTES] ^= 1
        end_lap(own)

    change(monkeypatch, end.End, "_end_lap", dirty)
    fails("is not as it should be", SABOTAGED)


def test_a_write_outside_the_regions_fails(monkeypatch):
    def forget(add_region, host, *given, **named):
        added = add_region(host, *given, **named)
        host.watch.writable.clear()
        return added

    change(monkeypatch, hosts.Host, "add_region", forget)
    fails("astray")


@pytest.mark.parametrize(("receive", "complaint"), [(False, "has no completion"), (True, "is misreported")])
def test_a_missing_completion_fails(monkeypatch, receive, complaint):
    lost = []

    def lose_one(complete, own, completion):
        if lost or completion.receive != receive:
            complete(own, completion)
        else:
            lost.append(completion)

    change(monkeypatch, end.End, "complete", lose_one)
    # In the impatient case, further immediates follow the first on its QP.
    fails(complaint, IMPATIENT if receive else MEDDLED)


def test_an_error_that_no_fault_explains_fails(monkeypatch):
    def spoil(post, own, *works):
        for work in works:
            own.host.device.set_bad_byte(own.source_bus + work.source)
        post(own, *works)

    change(monkeypatch, end.End, "post", spoil)
    fails("LOCAL_ACCESS_ERROR, which no fault explains")


def test_a_hang_fails(monkeypatch):
    monkeypatch.setattr(wires.Meddler, "step", lambda *_, **__: False)
    monkeypatch.setattr(case, "PATIENCE_TIMEOUTS", 2)
    fails("nothing has completed", IMPATIENT)
