"""The tap in which one of the NIC's owners reports each input that it takes."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from mrcnic_model.engine.paths import Paths
from mrcnic_model.lanes.transmit import Transmitter
from mrcnic_model.lib.owner import Owner, Queue, Sampled

from .nic_states import ExpectedStates
from .taps import TapLayout, cuts_of

_WITHOUT_MESSAGE = ("timer", "carrier", "start", "stall")
_SAMPLED = frozenset(field.name for field in fields(Sampled))
_KEPT_REPORTS = 64


class Report:
    """One record of the tap."""

    def __init__(self, source: str, qp: int | None, sampled: Sampled, queue: Queue | None) -> None:
        self.source, self.qp, self.sampled, self.queue = source, qp, sampled, queue
        self.is_own_message = source in _WITHOUT_MESSAGE
        """No other owner sends one, so its `qp` stands in."""


class OwnerTap:
    """With the model's owner, and whatever else of it the RTL must match."""

    def __init__(self, owner: Owner, layout: TapLayout, states: ExpectedStates | None) -> None:
        self.owner, self.states = owner, states
        self.frames = owner.frames if isinstance(owner, Transmitter) else None
        self.healths = owner.written if isinstance(owner, Paths) else None
        self.watch: Callable[[str, Sampled, Any], None] | None = None
        """Is told of each input's source, what the owner saw, and the row that it left."""
        self.reports: dict[int, Report] = {}
        """The last few that were read. An owner repeats them until the time moves on."""
        cuts = {cut.name: cut for cut in cuts_of(layout)}
        self._source, self._qp = cuts.get("source"), cuts.get("qp")
        self._sampled = [cut for name, cut in cuts.items() if name in _SAMPLED]

    def read(self, value: int) -> Report:
        owner, sampled = self.owner, Sampled()
        for cut in self._sampled:
            setattr(sampled, cut.name, cut.of(value))
        number, qp = self._source.of(value) if self._source else 0, self._qp.of(value) if self._qp else None
        source = owner.sources[number] if number < len(owner.sources) else f"source {number}"
        known = owner.inputs.get(f"lane{sampled.port}" if source == "lane" else source)
        if len(self.reports) == _KEPT_REPORTS:
            self.reports.clear()
        report = self.reports[value] = Report(source, qp, sampled, known[0] if known else None)
        return report
