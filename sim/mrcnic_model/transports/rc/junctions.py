"""Where the messages of MRC and RC part and meet. MRC's owners see only what looks like their usual queue."""

from collections import deque
from collections.abc import Callable
from typing import Any

from mrcnic_model.lib.owner import Owner, Queue, Sampled, Shared


class Diverted(deque[Any]):
    """A queue whose new messages join another instead, if `elsewhere` names one."""

    def __init__(self, elsewhere: Callable[[Any], Queue | None]) -> None:
        super().__init__()
        self._elsewhere = elsewhere

    def append(self, message: Any) -> None:
        other = self._elsewhere(message)
        deque.append(self if other is None else other, message)


def steer(shared: Shared, source: str, mrc_owner: str, rc_owner: str) -> None:
    """Send the messages about RC QPs to RC's owner. Each is a QP, or a tuple that starts with one."""
    of_rc = shared.queues[rc_owner, source]

    def elsewhere(message: int | tuple[int, ...]) -> Queue | None:
        return of_rc if (message if isinstance(message, int) else message[0]) in shared.rc_qps else None

    shared.queues[mrc_owner, source] = Diverted(elsewhere)


class Merge(Owner):
    """Passes the messages of both transports to one queue, so that their order is an input."""

    KIND = "merged"

    def __init__(self, shared: Shared, name: str, owner: str, source: str) -> None:
        super().__init__(shared, f"_{name}")
        of_mrc = shared.queues[self.name, "mrc"]
        self._merged = shared.queues[owner, source] = Diverted(lambda _: of_mrc)

    def on_mrc(self, message: Any, _: Sampled) -> None:
        deque.append(self._merged, message)

    on_rc = on_mrc
