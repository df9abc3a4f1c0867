"""The transports that a configuration can list."""

from mrcnic_model.engine.transport import Transport

from .mrc.transport import Mrc
from .rc.transport import Rc
from .uet.transport import Uet

TRANSPORT_CLASSES: dict[str, type[Transport]] = {"mrc": Mrc, "rc": Rc, "uet": Uet}
