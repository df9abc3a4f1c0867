"""The machinery kills and spares as it should, on a toy."""

import json
import os
import signal
import sys
from types import SimpleNamespace

import pytest

from mrcnic.backends.rtl.tools import find_program
from tests.bench.launch import missing

from . import project, trial
from .choice import choose
from .command import main
from .ledger import SOUND, Ledger, Record
from .score import report
from .sites import candidates
from .subject import ROOT
from .toy.subject import SUBJECT

SOURCE = SUBJECT.sources()["counter.py"]
TEST = "tests/mutants/toy/checks.py::test_counts"


@pytest.fixture(scope="module")
def mutants():
    return {mutant.code: mutant for mutant in choose(SUBJECT)}


def test_taps_and_plain_python_get_no_fault(mutants):
    spared = {mutant.code for mutant in candidates("counter.py", SOURCE)} - set(mutants)
    assert spared == {"1 + 1", "self.taps['stepped'].valid.eq(self.step)"}


def test_an_edit_renames_only_the_mutants_that_it_touches():
    edited = "\n\n" + SOURCE.replace("m.If(self.clear)", "m.If(self.clear & ~self.step)")
    after = {mutant.name for mutant in candidates("counter.py", edited)}
    gone = {mutant.code for mutant in candidates("counter.py", SOURCE) if mutant.name not in after}
    assert gone == {"m.If(self.clear)", "self.count.eq(0)"}


def test_a_move_renames_no_mutant():
    before, after = (candidates(file, SOURCE) for file in ("counter.py", "lib/tally.py"))
    assert [(each.name, each.fault) for each in before] == [(each.name, each.fault) for each in after]


def test_every_file_of_the_rtl_has_suites_and_they_exist():
    suites = project.SUBJECT.suites
    assert [suite.path for suite in suites if not (ROOT / suite.path).exists()] == []
    files = [file for file in project.SUBJECT.sources() if file != "__init__.py"]
    assert [file for file in files if not any(file.startswith(suite.sources) for suite in suites)] == []


def test_a_run_kills_what_the_test_sees_spares_the_rest_and_resumes(mutants, tmp_path, monkeypatch, capfd):
    find_program("iverilog") or missing("Icarus Verilog")
    seen, unseen = mutants["self.count < 3"], mutants["self.count.eq(0)"]
    monkeypatch.setattr(sys, "argv", ["", "--out", str(tmp_path), "--jobs", "1", seen.name, unseen.name])
    assert main(SUBJECT) == 1
    assert "| All | 9 | 1 | 1 | 7 |" in capfd.readouterr().out, "those that were not run count as survivors"
    records = (tmp_path / "records.jsonl").read_text()
    sound, killed = map(json.loads, filter(None, records.splitlines()))
    assert (sound["mutant"], sound["outcome"]) == (SOUND, "passed")
    assert (killed["mutant"], killed["outcome"]) == (seen.name, "failed")
    assert seen.name in sound["reached"] and unseen.name not in sound["reached"]

    (tmp_path / "records.jsonl").write_text(records + '{"mutant": "cut sh')
    assert main(SUBJECT) == 1
    assert "| All | 9 | 1 | 1 | 7 |" in capfd.readouterr().out
    assert (tmp_path / "records.jsonl").read_text().count('"outcome"') == 2, "nothing was run again"


def test_the_goal_needs_fresh_kills_a_sound_test_and_a_true_table(mutants, tmp_path):
    equivalent = mutants["self.count | self.count"].name
    changing = [mutant.name for mutant in mutants.values() if mutant.name != equivalent]

    def met(killed, *, sound="passed", read_with="copy"):
        (file := tmp_path / "records.jsonl").unlink(missing_ok=True)
        ledger = Ledger(file, tmp_path / "copy")
        for name, outcome in {SOUND: sound, **dict.fromkeys(killed, "failed")}.items():
            ledger.add(Record(name, TEST, ledger.key(TEST), outcome, 1))
        return report(SUBJECT, list(mutants.values()), Ledger(file, tmp_path / read_with))[1]

    assert met(changing)
    assert not met(changing[1:])
    assert not met(changing, read_with="other RTL")
    assert not met(changing, sound="failed")
    assert not met([*changing, equivalent])


def ends_with(monkeypatch, action):
    monkeypatch.setattr(trial, "_run", lambda item: action())
    return trial.trial(SimpleNamespace(nodeid=TEST), "a0000000", "", sound_seconds=0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_hang_and_a_crash_are_kills_but_being_stopped_is_not(monkeypatch):
    def spin():
        while True:
            pass

    def crash():
        signal.signal(signal.SIGABRT, signal.SIG_DFL)
        os.abort()

    hang = ends_with(monkeypatch, spin)
    assert hang.outcome == "hung" and hang.seconds >= trial.HANG_MARGIN_SECONDS
    assert ends_with(monkeypatch, crash).outcome == "crashed"
    with pytest.raises(trial.Interrupted):
        ends_with(monkeypatch, lambda: os.kill(os.getpid(), signal.SIGKILL))
