"""The congestion controllers that are known."""

from mrcnic_hw.abi.dcqcn import Dcqcn
from mrcnic_hw.abi.nscc import Congestion
from mrcnic_hw.abi.settings import Settings

CONTROLLERS: dict[str, type[Settings]] = {"nscc": Congestion, "dcqcn": Dcqcn}
"""The settings of each. Its name is a value of `nic.cc`, a scenario's table, and an entry of `resolved`."""
