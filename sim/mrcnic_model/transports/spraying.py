"""The core of the transports that spray their packets."""

from mrcnic_model.congestion.core import add_controllers
from mrcnic_model.engine.multipath import Multipath
from mrcnic_model.lib.owner import Queue, Shared


class Spraying(Multipath):
    """The engine's multipath requester and paths, with the NIC's controllers of a window."""

    def __init__(self, shared: Shared, users: int, **outputs: Queue) -> None:
        super().__init__(shared, users, **outputs)
        add_controllers(self, shared, "window", shared.queues["requester", "answer"])
