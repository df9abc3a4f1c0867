"""Memory regions, and the owner that checks send WQEs against them."""

from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES, Status, WorkOpcode
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.settings import Fields
from mrcnic_model.messages import Command, Wqe


class RegionTable:
    def __init__(self, regions: int) -> None:
        self._regions = regions
        self._enabled: dict[int, Fields] = {}

    def load(self, index: int, region: Fields) -> None:
        if region.enabled:
            self._enabled[index] = region
        else:
            self._enabled.pop(index, None)

    def translate(self, key: int, pd: int, address: int, length: int, *, remote: bool) -> int | None:
        """The bus address of a buffer, or None if the region check fails."""
        region = self._enabled.get(key % self._regions)
        if region is None or region.key != key or region.pd != pd or (remote and not region.remote_write):
            return None
        offset = address - region.start
        return region.bus_address + offset if 0 <= offset <= region.size - length else None


class SendRegions(Owner):
    """Gives each WQE its status and the bus address of its source."""

    KIND = "send_regions"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._table = RegionTable(shared.config.regions)
        self._to_intake = shared.queues["intake", "wqe"]

    def on_command(self, command: Command, _: Sampled) -> None:
        self._table.load(command.index, command.argument)

    def on_wqe(self, wqe: Wqe, _: Sampled) -> None:
        if wqe.status == Status.OK:
            wqe.status = self._check(wqe)
        self._to_intake.append(wqe)

    def _check(self, wqe: Wqe) -> Status:
        fields = wqe.fields
        if fields.opcode not in (WorkOpcode.WRITE, WorkOpcode.WRITE_IMMEDIATE):
            return Status.LOCAL_QP_OPERATION_ERROR
        if fields.length > MAX_MESSAGE_BYTES:
            return Status.LOCAL_LENGTH_ERROR
        if fields.length:
            source = self._table.translate(
                fields.local_key, wqe.pd, fields.local_address, fields.length, remote=False
            )
            if source is None:
                return Status.LOCAL_PROTECTION_ERROR
            wqe.bus_address = source
        return Status.OK
