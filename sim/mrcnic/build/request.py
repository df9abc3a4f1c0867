"""What `mrcnic build` is asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mrcnic_boards.report import Report


@dataclass(frozen=True, kw_only=True)
class Request:
    """The command's arguments."""

    target: str
    folder: Path
    seed: int
    program: bool
    liberty: Path | None
    profile: str | None = None
    overrides: Sequence[str] = ()
    plugins: Sequence[str] = ()


Flow = Callable[[], Report]
