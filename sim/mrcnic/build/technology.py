"""`mrcnic build xilinx` and `mrcnic build asic`: the NIC that `mrcnic verilog` writes, measured."""

from dataclasses import asdict, replace
from functools import partial

from mrcnic.build.request import Flow, Request
from mrcnic.build.verilog import configure
from mrcnic.errors import InputError
from mrcnic_boards import asic, tools, xilinx
from mrcnic_boards.report import Report
from mrcnic_hw.abi.config import PROFILES
from mrcnic_hw.export import export
from mrcnic_hw.export.standalone import standalone
from mrcnic_hw.nic import Nic

DEFAULT_PROFILE = "ecp5"


def plan_measurement(request: Request) -> Flow:
    profile = DEFAULT_PROFILE if request.profile is None else request.profile
    config = configure(PROFILES, profile, request.overrides, request.plugins)
    measure = partial(xilinx.measure)
    if request.target == "asic":
        if not request.liberty:
            raise InputError("the target asic needs a cell library; name one with --liberty FILE")
        measure = partial(asic.measure, library=asic.read_library(request.liberty))
        asic.find_sta()
    tools.find_yowasp("yosys")

    def flow() -> Report:
        design = standalone(export(Nic(config), "mrcnic_nic"))
        report = measure(design, folder=request.folder, seed=request.seed)
        return replace(
            report,
            details={"profile": profile, "parameters": asdict(config), **report.details},
            remarks=[" ".join([f"the NIC of profile {profile}", *request.overrides]), *report.remarks],
        )

    return flow
