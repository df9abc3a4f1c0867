"""Reading a `results.json` back, as far as a comparison needs it."""

import json
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mrcnic.errors import InputError
from mrcnic.report.text import printable
from mrcnic.run.results import FORMAT
from mrcnic.run.slowdown import first_start_us, run_slowdown

Amount = Annotated[float, Field(ge=0, lt=1e18)]


class _Part(BaseModel):
    """Keys that a later version adds are passed over."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Flow(_Part):
    bytes: Annotated[int, Field(ge=0, lt=10**18)]
    job: str | None = None
    start_us: Amount | None
    finish_us: Amount | None
    slowdown: Amount | None
    status: str


class _Job(_Part):
    name: str
    kind: str
    busbw_gbps: Amount | None
    offered_load: Amount | None = None


class _Fault(_Part):
    kind: str
    from_us: Amount
    until_us: float | None


class _Timeline(_Part):
    interval_us: Annotated[Amount, Field(ge=1e-3)]
    faults: list[_Fault]
    series: dict[str, Annotated[list[Amount | None], Field(min_length=1)]]


class Stored(_Part):
    name: str
    backend: str
    ok: bool
    problems: list[str]
    completion_us: Amount | None
    stopped_us: Amount | None = None
    ideal_us: Amount
    judged_by: str | None = None
    totals: dict[str, int | None]
    settings: dict[str, object]
    flows: list[_Flow]
    jobs: list[_Job]
    timeline: _Timeline | None

    @cached_property
    def first_start_us(self) -> float:
        return first_start_us(flow.start_us for flow in self.flows)

    @property
    def slowdown(self) -> float | None:
        """Worked out anew, as the percentiles are, so that the runs of any release can be compared."""
        return run_slowdown(self.first_start_us, self.completion_us, self.ideal_us) if self.ok else None

    @property
    def has_arrivals(self) -> bool:
        return self.judged_by == "tail" or any(job.kind == "poisson" for job in self.jobs)


def read_run(path: Path) -> Stored:
    """From a run's folder, or the file itself."""
    file = path / "results.json" if path.is_dir() else path
    name, remedy = printable(file), "name a folder that `mrcnic run --out` wrote"
    try:
        document = json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {name} ({error.strerror}): {remedy}") from None
    except (ValueError, RecursionError):
        raise InputError(f"{name} is not JSON: {remedy}") from None
    if not isinstance(document, dict) or "format" not in document:
        raise InputError(f"{name} has no `format`: {remedy}")
    if document["format"] != FORMAT:
        found = ascii(document["format"])[:20]
        raise InputError(f"{name} has format {found}, and this version reads {FORMAT}: upgrade mrcnic")
    try:
        return Stored.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        key = printable(".".join(map(str, first["loc"])))
        raise InputError(f"{name} is not the results of a run ({key}: {first['msg']}): {remedy}") from None
