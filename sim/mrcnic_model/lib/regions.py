"""The table of memory regions."""

from .settings import Fields


class RegionTable:
    def __init__(self, regions: int) -> None:
        self._regions = regions
        self._enabled: dict[int, Fields] = {}

    def load(self, index: int, region: Fields) -> None:
        if region.enabled:
            self._enabled[index] = region
        else:
            self._enabled.pop(index, None)

    def domain(self, key: int) -> int | None:
        """The protection domain of the region that peers may write to with that key, if there is one."""
        region = self._enabled.get(key % self._regions)
        return region.pd if region and region.key == key and region.remote_write else None

    def translate(self, key: int, pd: int, address: int, length: int, *, remote: bool) -> int | None:
        """The bus address of a buffer, or None if the region check fails."""
        region = self._enabled.get(key % self._regions)
        if region is None or region.key != key or region.pd != pd or (remote and not region.remote_write):
            return None
        offset = address - region.start
        return region.bus_address + offset if 0 <= offset <= region.size - length else None
