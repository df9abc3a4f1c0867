"""Choosing and starting a back end. Each is imported only when it is wanted."""

from collections.abc import Callable, Iterable
from pathlib import Path

from mrcnic.backends.base import Setup, Simulation
from mrcnic.compiled.policy import compile_for_later
from mrcnic.errors import InputError
from mrcnic.scenario import Plan

GET_VERILATOR = "`make env` installs it, as does `pip install '.[verilator]'` in a checkout"
MOST_PORTS_FOR_AUTO = 32
"""A switch's RAMs and its time to compile grow with the square of its ports."""


def choose_backend(
    wanted: str, *, check: bool, waves: bool, announce: Callable[[str], None], plans: Iterable[Plan] = ()
) -> str:
    """`rtl` or `model`, for all of the plans. They are read only if the choice depends on them."""
    rtl_only = " and ".join(name for name, used in (("--check", check), ("--waves", waves)) if used)
    if wanted not in ("auto", "rtl", "model"):
        raise InputError(f"the back end must be auto, rtl or model, not {wanted!r}")
    if wanted == "model":
        if rtl_only:
            raise InputError(f"the model back end has no RTL for {rtl_only}: use --backend rtl")
        return "model"
    radixes = (switch.config.ports for plan in plans for switch in plan.switches)
    if wanted == "auto" and not rtl_only and (ports := max(radixes, default=0)) > MOST_PORTS_FOR_AUTO:
        announce(
            f"A switch of {ports} ports is slow to compile, so this runs on the model; --backend rtl insists"
        )
        return "model"

    from mrcnic.backends.rtl import find_verilator

    if find_verilator():
        return "rtl"
    if wanted == "rtl" or rtl_only:
        raise InputError(f"Verilator was not found, for {rtl_only or '--backend rtl'}: {GET_VERILATOR}")
    announce(f"Verilator was not found, so this runs on the model, not the RTL: {GET_VERILATOR}")
    return "model"


def check_captures(plan: Plan, hosts: Iterable[int]) -> None:
    for host in hosts:
        if not 0 <= host < plan.network.hosts:
            raise InputError(f"--capture {host}: this fabric has hosts 0 to {plan.network.hosts - 1}")
        if host in plan.network.absent_hosts:
            raise InputError(
                f"--capture {host}: it carries no traffic, so it is not built; name another host"
            )


def setup_for(plan: Plan, out_dir: Path) -> Setup:
    return Setup(
        network=plan.network,
        nic=plan.nic,
        switches=tuple(switch.config for switch in plan.switches),
        clock_mhz=plan.clock_mhz,
        memory_latency_ns=plan.memory_latency_ns,
        seed=plan.seed,
        out_dir=out_dir,
    )


def start_backend(name: str, setup: Setup) -> Simulation:
    if name == "model" or setup.check:
        compile_for_later(setup.announce)
    if name == "model":
        from mrcnic.backends.model import ModelSimulation

        return ModelSimulation(setup)

    from mrcnic.backends.rtl import RtlSimulation

    return RtlSimulation(setup)
