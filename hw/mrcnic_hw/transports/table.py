"""The transports that a configuration can list."""

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.congestion.core import Congestion
from mrcnic_hw.engine.multipath import Core, Multipath
from mrcnic_hw.engine.transport import Transport
from mrcnic_hw.transports.mrc.transport import Mrc
from mrcnic_hw.transports.rc.transport import Rc
from mrcnic_hw.transports.uet.transport import Uet

TRANSPORT_CLASSES: dict[str, type[Transport]] = {"mrc": Mrc, "rc": Rc, "uet": Uet}


def transports_of(config: NicConfig) -> list[Transport]:
    transports: list[Transport] = []
    core = None
    for kind in (TRANSPORT_CLASSES[name] for name in config.transports):
        if issubclass(kind, Multipath):
            transports.append(kind(config, core := core or Core(config, Congestion)))
        else:
            transports.append(kind(config))
    return transports
