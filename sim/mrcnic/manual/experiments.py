"""The manual's experiments: some scenarios, each run under some overrides, and what to take from the runs."""

import json
import tomllib
from functools import reduce
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from mrcnic.manual.bottleneck import bottleneck
from mrcnic.run import Results, run_plan
from mrcnic.scenario import Plan, load_plan

FORMAT = 1


class Experiment(BaseModel):
    model_config = ConfigDict(extra="forbid")

    backend: Literal["rtl", "model"]
    check: bool = False
    """As `--check`. A mismatch ends the experiment."""
    scenarios: list[str]
    """Patterns of paths from the top of the checkout."""
    common: list[str] = []
    variants: list[list[str]] = [[]]
    seeds: list[int] = []
    """Without any, the scenario's own."""
    measures: dict[str, str]
    """For each heading, a dotted path in `results.json`, `failed_flows`, `last_drop_rtts` or `bottleneck`."""
    names: list[str] = []
    grids: list[dict[str, tuple[str, str]]] = []
    """Tables with a row for each variant, by those names. A column shows one scenario's measure."""

    def rows(self) -> list[tuple[Path, list[str]]]:
        paths = [path for pattern in self.scenarios for path in sorted(Path().glob(pattern))]
        return list(product(paths, self.variants))

    def measure(self) -> str:
        """As JSON. A cell has the mean of the seeds, their least and their greatest."""
        rows = []
        for path, variant in self.rows():
            runs = [self._run(path, variant, seed) for seed in self.seeds or [None]]  # type: ignore[list-item]
            cells = {
                heading: _spread([reduce(_member, key.split("."), run) for run in runs])
                for heading, key in self.measures.items()
            }
            rows.append({"scenario": path.name, "set": variant, "clock_mhz": runs[0]["clock_mhz"], **cells})
        optional = (name for name in ("check", "names", "grids") if getattr(self, name))
        about = self.model_dump(include={"backend", "common", "seeds", "measures", *optional})
        return json.dumps({"format": FORMAT, **about, "rows": rows}, indent=1) + "\n"

    def _run(self, path: Path, variant: list[str], seed: int | None) -> dict[str, Any]:
        plan = load_plan(path, overrides=[*self.common, *variant], seed=seed)
        results = run_plan(plan, backend=self.backend, check=self.check)
        if results.mismatch:
            raise results.mismatch
        wants_bottleneck = any(key.startswith("bottleneck.") for key in self.measures.values())
        failed_flows = sum(flow.status != "ok" for flow in results.flows)
        return results.as_json() | {
            "failed_flows": failed_flows,
            "last_drop_rtts": last_drop_rtts(plan, results),
            "bottleneck": wants_bottleneck and bottleneck(plan, results),
        }


def last_drop_rtts(plan: Plan, results: Results) -> float | None:
    """The round trips from the first fault until a switch last got a data frame that it dropped."""
    drops, faults = results.series.get("switch_drops"), plan.network.faults
    if not (faults and drops and drops.values.any()):
        return None
    last_ns = 1000 * float(drops.time_us[drops.values.any(axis=0)][-1])
    return (last_ns - faults[0].from_ns) / plan.nscc.base_rtt_ns


def _member(value: Any, key: str) -> Any:
    if not value:
        return None
    return value[int(key)] if isinstance(value, list) else value[key]


def _spread(values: list[Any]) -> list[float] | None:
    return None if None in values else [mean(values), min(values), max(values)]


def read_experiments(path: Path) -> dict[str, Experiment]:
    tables = tomllib.loads(path.read_text(encoding="utf-8"))
    return {name: Experiment(**table) for name, table in tables.items()}
