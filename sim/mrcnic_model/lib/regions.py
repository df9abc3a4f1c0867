"""The table of memory regions."""

from .settings import Fields


class _Region:
    __slots__ = ("bus_address", "key", "pd", "remote_write", "size", "start")

    def __init__(self, fields: Fields) -> None:
        self.key, self.pd, self.remote_write = fields.key, fields.pd, fields.remote_write
        self.start, self.size, self.bus_address = fields.start, fields.size, fields.bus_address


class RegionTable:
    def __init__(self, regions: int) -> None:
        self._regions = regions
        self._enabled: dict[int, _Region] = {}

    def load(self, index: int, region: Fields) -> None:
        if region.enabled:
            self._enabled[index] = _Region(region)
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
