"""Records whose fields are read as attributes. Python reads them faster than it does a `SimpleNamespace`."""

from typing import TYPE_CHECKING


class Fields:
    """A record of `mrcnic_hw.abi`, never changed."""

    def __init__(self, /, **values: int) -> None:
        self.__dict__ = values

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> int: ...


class Bank:
    """The `Fields` of each register, under its name."""

    def __init__(self, registers: dict[str, Fields]) -> None:
        self.__dict__ = registers

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Fields: ...
