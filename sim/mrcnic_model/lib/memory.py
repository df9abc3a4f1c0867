"""The NIC's accesses to host memory."""

from collections.abc import Callable
from dataclasses import dataclass

from mrcnic_model.wire import Payload


@dataclass(slots=True, eq=False)
class Access:
    """One packet's payload, one burst of WQEs or one CQE, at any alignment.

    Each master's reads must be answered in order, and so must its writes.
    """

    master: int | None
    """The port whose lane asks, or None for the ring bus."""
    qp: int
    address: int
    length: int
    data: Payload | None
    """What to write. For a read it is None until the answer."""
    answered: bool = False
    error: bool = False
    then: Callable[["Access"], None] | None = None

    def answer(self, data: Payload = b"", error: bool = False) -> None:
        """Give a read its data or a write its response. With `error` the memory refused some of it."""
        if self.data is None:
            self.data = data
        self.answered = True
        self.error = error
        if self.then:
            self.then(self)
