"""htsim's workloads and its results on them, read from a folder that is not part of this package."""

from pathlib import Path
from statistics import geometric_mean, mean

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from mrcnic.bench.figures import Figure, Findings, Reference
from mrcnic.bench.rig import Rig, completion_us, resends, slowdown
from mrcnic.errors import InputError
from mrcnic.run import Results
from mrcnic.scenario import Plan, load_plan
from mrcnic.scenario.text import read_text

REFERENCE_FILE = "reference.json"
WIRE_RATIO = 1.015
"""A full MRC packet over IPv6 takes this much more of the wire than one of htsim's."""
SRV6_SLOWDOWNS = {"perm16_2MB": 1.05, "perm32_2MB": 1.05, "perm16_2MB_os2": 1.08}


class Outcome(BaseModel):
    completion_us: float = Field(gt=0, allow_inf_nan=False)
    slowdown: float = Field(gt=0, allow_inf_nan=False)
    retransmits: float = Field(ge=0, allow_inf_nan=False)


class Outcomes(BaseModel):
    mixed: Outcome
    """With htsim's default balancer."""


class Case(BaseModel):
    cm: Path
    topo: Path
    spines_at_25_gbps: int = Field(ge=0, le=1)
    htsim: Outcomes

    def plan(
        self, folder: Path, *more: str, routing: str = "ecmp", seed: int = 1, transport: str = "mrc"
    ) -> Plan:
        overrides = ["host.latency_ns=0", f"fabric.routing={routing}", f"nic.transport={transport}", *more]
        overrides += ['fault=[{kind="slow", at="spine0", gbps=25}]'] * self.spines_at_25_gbps
        return load_plan(folder / self.cm, topo=folder / self.topo, overrides=overrides, seed=seed)


def read_cases(folder: Path) -> dict[str, Case]:
    """Whatever is wrong with any file of the folder raises `InputError` here, before a run."""
    path, remedy = folder / REFERENCE_FILE, "name the folder of htsim's cases and results with --htsim"
    if not path.is_file():
        raise InputError(f"{path} is absent: {remedy}")
    try:
        cases = TypeAdapter(dict[str, Case]).validate_json(read_text(path))
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"{part}: " for part in problem["loc"])
        raise InputError(f"{path}: {place}{problem['msg']}; {remedy}") from None
    if missing := [name for name in SRV6_SLOWDOWNS if name not in cases]:
        raise InputError(f"{path} has no case {missing[0]}: {remedy}")
    for case in cases.values():
        case.plan(folder)
    return cases


def _runs(rig: Rig, case: Case, routing: str) -> list[Results]:
    plans = (case.plan(rig.htsim, routing=routing, seed=seed, transport=rig.transport) for seed in rig.seeds)
    return list(map(rig.run, plans))


def against_htsim(rig: Rig, wire_ratio: float = WIRE_RATIO) -> Findings:
    """The htsim cases under ECMP, no memory delay, mean of 10 seeds"""
    ratios, our_resends, its_resends = [], 0.0, 0.0
    for name, case in read_cases(rig.htsim).items():
        runs, theirs = _runs(rig, case, "ecmp"), case.htsim.mixed
        reference = Reference(f"{wire_ratio} x htsim", wire_ratio * theirs.completion_us)
        times_us, resent = map(completion_us, runs), mean(map(resends, runs))
        yield (
            time := Figure.of_seeds(
                f"{name}, time", times_us, "us", reference, at_most=1.05 * reference.value
            )
        )
        yield Figure(f"{name}, resends", resent, "", Reference("htsim", theirs.retransmits))
        ratios.append(time.value / reference.value)
        our_resends += resent
        its_resends += theirs.retransmits
    yield Figure("Geometric mean of the ratios", geometric_mean(ratios), at_most=1)
    yield Figure("All resends", our_resends, "", Reference("htsim", its_resends), at_most=1.25 * its_resends)


def source_routed(rig: Rig) -> Findings:
    """Slowdown of three htsim permutations under SRv6, no memory delay, mean of 10 seeds"""
    cases = read_cases(rig.htsim)
    for name, at_most in SRV6_SLOWDOWNS.items():
        slowdowns = map(slowdown, _runs(rig, cases[name], "srv6"))
        reference = Reference("htsim", cases[name].htsim.mixed.slowdown)
        yield Figure.of_seeds(name, slowdowns, "", reference, at_most=at_most)
