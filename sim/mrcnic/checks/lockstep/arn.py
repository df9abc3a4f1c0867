"""Holds a switch's routing notifications against the model."""

from collections import deque
from collections.abc import Callable
from functools import partial

from mrcnic.checks.lockstep.mismatch import Mismatch
from mrcnic_model.switch import SwitchModel
from mrcnic_model.wire.notice import Notice


class ArnChecker:
    """The RTL says when it visits a row and when it ages what it has heard. The model says what follows."""

    def __init__(self, model: SwitchModel, blame: Callable[[str, object, object], Mismatch]) -> None:
        self._model, self._blame = model, blame
        self._notice = b""
        self._may = self._must = 0
        """The ports that have yet to begin it, and those of them that have kept their carrier."""
        self._begun: list[deque[bytes]] = [deque() for _ in range(model.config.ports)]

    def visit(self, *, telling: int) -> Callable[[], None]:
        """Returns the effect on the inputs."""
        notifier, links_up = self._model.notifier, self._model.links_up
        self._require_none(self._must)
        row, avoided, notice = notifier.visit(links_up, telling=bool(telling))
        self._notice = notice or b""
        self._may = self._must = notifier.neighbours & links_up if notice else 0
        return partial(notifier.avoid, row, avoided)

    def set_carrier(self, links_up: int) -> None:
        self._must &= links_up

    def notify(self, port: int) -> None:
        if not self._may >> port & 1:
            raise self._blame(f"a notice to begin at port {port}", "present", None)
        self._may ^= 1 << port
        self._must &= self._may
        self._model.counters["arn_frames_out"] += 1
        self._begun[port].append(self._notice)

    def expected(self, port: int, frame: bytes) -> bytes | None:
        """What a frame that came out should be, if it is a notice."""
        return self._begun[port].popleft() if self._begun[port] and Notice.unpack(frame) else None

    def finish(self) -> None:
        self._require_none(self._must | sum(bool(begun) << port for port, begun in enumerate(self._begun)))

    def _require_none(self, ports: int) -> None:
        if ports:
            raise self._blame("the ports that have yet to send a notice", 0, ports)
