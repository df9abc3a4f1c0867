"""The owner that checks send WQEs against the memory regions."""

from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES, Status, WorkOpcode
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.regions import RegionTable
from mrcnic_model.messages import Command, Wqe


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
        if wqe.status is Status.OK:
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
