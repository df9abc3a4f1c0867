"""The transports that a configuration can list."""

from mrcnic_hw.engine.transport import Transport
from mrcnic_hw.transports.mrc.transport import Mrc
from mrcnic_hw.transports.rc.transport import Rc

TRANSPORT_CLASSES: dict[str, type[Transport]] = {"mrc": Mrc, "rc": Rc}
