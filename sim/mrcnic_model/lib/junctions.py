"""Where the messages of several owners meet."""

from typing import Any

from .owner import Owner, Queue, Sampled, Shared


class Merge(Owner):
    """Passes what enters its `queues` on to one, so that their order is an input. One alone is that queue."""

    KIND = ""

    def __init__(self, shared: Shared, name: str, sink: Queue, count: int) -> None:
        super().__init__(shared, name)
        self._sink, self.queues = sink, [sink] * count
        if count > 1:
            self.queues = [shared.queues[name, str(number)] for number in range(count)]
            self.inputs = {str(number): (queue, self._pass) for number, queue in enumerate(self.queues)}
            self.sources = tuple(self.inputs)

    def _pass(self, message: Any, _: Sampled) -> None:
        self._sink.append(message)
