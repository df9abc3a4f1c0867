"""Filling in what a QP's options leave open. The formulas stand with each setting, in `mrcnic_hw.abi`."""

from collections.abc import Mapping
from typing import Any

from mrcnic_hw.abi.fabric import Fabric, Path
from mrcnic_hw.abi.nscc import Congestion
from mrcnic_hw.abi.options import NicOptions, QpOptions
from mrcnic_hw.abi.settings import Settings


def given(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in vars(settings).items() if value is not None}


def path_of(
    options: QpOptions, sizes: Mapping[str, int], fabric: Fabric, backlog_bytes: int | None = None
) -> Path:
    """What the defaults of a controller of such QPs follow from."""
    path = Path(sizes, fabric, options.pmtu, sack_bytes=options.sack_bytes)
    path.backlog_bytes = backlog_bytes or NicOptions.derived(path).backlog_bytes or 0
    return path


def with_defaults(options: QpOptions, sizes: Mapping[str, int], fabric: Fabric) -> QpOptions:
    chosen = given(options)
    if options.congestion is None:
        chosen["congestion"] = Congestion.derived(path_of(options, sizes, fabric))
    return QpOptions.derived(Path(sizes, fabric, options.pmtu), **chosen)


def default_min_active_evs(evs: int) -> int:
    return max(evs // 4, 1)
