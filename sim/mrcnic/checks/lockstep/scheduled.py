"""Holds an edge of a scheduled fabric against the model."""

from collections import deque
from collections.abc import Callable

from mrcnic.checks.lockstep.mismatch import Mismatch
from mrcnic_hw.abi.scheduled import Work
from mrcnic_hw.abi.switch import cells
from mrcnic_model.switch.scheduled import Edge


class EdgeChecker:
    """The RTL says which step it takes, and when it is crowded. The model says if it can, and what follows.

    `feed` gives a frame to the port's input, and `take` gets the next from its output.
    """

    def __init__(
        self,
        model: Edge,
        blame: Callable[[str, object, object], Mismatch],
        feed: Callable[[bytes], None],
        take: Callable[[], bytes | None],
    ) -> None:
        self.arriving: deque[bytes] = deque()
        self.leaving: deque[bytes] = deque()
        self._model, self._blame, self._feed, self._take = model, blame, feed, take
        self._visited = 0
        self._granted_cycles: deque[int] = deque()

    def tap(self, cycle: int, shown: dict[str, int]) -> None:
        model, receiver = self._model, self._model.receiver
        if shown["fed"]:
            self._require(model.inward[shown["feed"]], "a frame for the fabric")
            self._feed(model.pop(model.inward[shown["feed"]]))
        if shown["sent"]:
            self._require(model.outward[shown["send"]], "a frame for the host")
            self.leaving.append(model.pop(model.outward[shown["send"]]))
        if shown["taken"]:
            frame = self._take() or b""
            self._require(frame, "a frame from the output")
            self._require(not shown["spilled"] or model.is_full_for(frame), "a full FIFO")
            model.take(frame, spilled=bool(shown["spilled"]))
        if shown["work"]:
            self._work(Work(shown["work"]))
        if shown["closed"]:
            self._require(receiver.open and receiver.open[0].done != shown["expired"], "a slot to close")
            is_overdue = cycle - self._granted_cycles.popleft() >= model.settings.timeout_cycles
            self._require(is_overdue or not shown["expired"], "an overdue slot")
            receiver.close()
        if shown["granted"]:
            self._require(receiver.requests and len(receiver.open) < model.config.containers, "a grant")
            self._granted_cycles.append(cycle)
            model.give_grant()
        if shown["arrived"]:
            self._arrive(kept=bool(shown["kept"]))

    def finish(self) -> None:
        if self._model.has_work or self.arriving or self.leaving:
            raise self._blame("an edge's work at the end", None, "present")

    def _arrive(self, *, kept: bool) -> None:
        """The intake may have drained by a frame, or by as much as this one, since it was full."""
        model, config = self._model, self._model.config
        self._require(self.arriving, "a frame from the host")
        frame = self.arriving.popleft()
        most = 2 * cells(len(frame)) + cells(config.max_frame_bytes)
        is_full = not kept and most + sum([cells(len(each)) for each in model.intake]) >= cells(
            config.intake_bytes
        )
        if model.arrive(frame, fits=not is_full) != kept:
            raise self._blame("whether an edge keeps a frame", kept, not kept)

    def _work(self, work: Work) -> None:
        model = self._model
        if work is Work.FRAME:
            self._require(model.intake, "a frame to sort")
            model.sort_frame()
            self._require(model.sender.waiting <= model.config.containers, "a free container")
        elif work is Work.GRANT:
            self._require(model.grants, "a grant to use")
            model.use_grant()
        else:
            model.sender.visit(self._visited)
            self._visited = self._visited + 1 if self._visited + 1 < model.settings.rows else 0

    def _require(self, holds: object, what: str) -> None:
        if not holds:
            raise self._blame(f"{what} at an edge", "present", None)
