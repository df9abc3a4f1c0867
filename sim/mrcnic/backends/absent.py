"""What stands in `Simulation.hosts` for a host that is not built."""

from typing import Any, cast

from mrcnic.backends.base import Host


class _Absent:
    stray_bytes = 0

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a host in `Network.absent_hosts` is not built, so it has no {name}")


ABSENT = cast(Host, _Absent())
