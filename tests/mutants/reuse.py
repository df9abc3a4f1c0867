"""Each trial is a new process, so what a test would elaborate or compile again is kept for the next."""

import os
import pickle
import re

from amaranth.lib import wiring

import mrcnic_hw.export
from mrcnic.cache import cached
from mrcnic.testbench import launch as kit
from tests.bench import launch

from .faults import VARIABLE

building_seconds = []
"""What this process has spent on that, which is no part of a test's own time."""


def cpu_seconds():
    return sum(os.times()[:4])


def _metered(kind, ingredients, build):
    def timed(folder):
        before = cpu_seconds()
        build(folder)
        building_seconds.append(cpu_seconds() - before)

    return cached(kind, ingredients, timed)


def install(copy):
    """Call before any test is imported."""
    export, icarus_command, new = launch.export, kit._icarus_command, wiring.Component.__new__

    def noting_arguments(cls, *arguments, **keywords):
        component = new(cls, src_loc_at=1)
        component._made_from = repr((cls, arguments, keywords))
        return component

    def export_once(component, *arguments, **keywords):
        made_from = component._made_from
        if re.search(
            r" at 0x|\(sig |<class 'tests", made_from
        ):  # Then it does not tell one design from another.
            return export(component, *arguments, **keywords)

        def build(folder):
            (folder / "export.pickle").write_bytes(pickle.dumps(export(component, *arguments, **keywords)))

        component._MustUse__used = True
        folder = _metered("mutant-export", [copy.name, made_from, repr((arguments, keywords))], build)
        return pickle.loads((folder / "export.pickle").read_bytes())

    wiring.Component.__new__ = noting_arguments
    mrcnic_hw.export.export = launch.export = export_once
    kit.cached = _metered
    kit._icarus_command = lambda build: [*icarus_command(build), f"+{VARIABLE}={os.environ[VARIABLE]}"]
