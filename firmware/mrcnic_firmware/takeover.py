"""Bringing a NIC to a known state, from power-up or from an owner that crashed."""

from mrcnic_firmware.events import EventQueue
from mrcnic_firmware.hardware import PATIENCE, Hardware, wait_for
from mrcnic_firmware.ring import INDEX_MASK
from mrcnic_hw.abi.commands import CC_PROFILES, CQ_CONTEXT, QP_CONTEXT, REGION, Op, QpState
from mrcnic_hw.abi.rings import CQE, MIN_RING_ENTRIES, RING_ALIGNMENT
from mrcnic_hw.abi.uet import Phase


def clear(hardware: Hardware, event_entries: int) -> EventQueue:
    """Leave the NIC disabled, with empty tables and an event CQ."""
    hardware.stage(REGION, enabled=0)
    _for_every_row(hardware, Op.SET_REGION, hardware.sizes["regions"])
    events = (_stop_traffic if hardware.was_enabled else EventQueue)(hardware, event_entries)
    hardware.write("control", enabled=0)
    for slot in hardware.used_slots:
        for index in range(CC_PROFILES):
            hardware.write("command", op=Op.SET_CC_PROFILE, index=CC_PROFILES * slot + index)
    hardware.stage(QP_CONTEXT, enabled=0)
    _for_every_row(hardware, Op.SET_QP, hardware.sizes["qps"])
    return events


def _for_every_row(hardware: Hardware, op: Op, rows: int) -> None:
    command = hardware.registers["command"]
    first, step = command.pack(op=op, index=0), 1 << command.offsets["index"]
    for word in range(first, first + rows * step, step):
        hardware.device.write_register(command.offset, word)


def stop_qp(hardware: Hardware, events: EventQueue, index: int, *, reported: bool) -> None:
    """Fail a QP, and wait until it has flushed its rings and nothing of it waits for the memory.

    A QP that has failed by itself is waited for only if its event is sure to be `reported`.
    """
    reported |= hardware.query_qp(index)["receive_state"] == QpState.READY
    hardware.write("command", op=Op.FAIL_QP, index=index)

    def remaining() -> dict[str, int] | None:
        report = hardware.query_qp(index)
        events.collect()
        unreported = reported and index not in events.failed
        return report if unreported or report["fetching"] or report["listed"] else None

    wait_for(f"the flush of QP index {index}", remaining)


def await_close(hardware: Hardware, index: int, patience: int = PATIENCE) -> bool:
    """Give a UET QP a while to close its context, for `SET_QP` would leave that taken at the target."""
    for _ in range(patience):
        hardware.write("command", op=Op.QUERY_QP, index=index)
        if hardware.read("uet_report") == {"phase": Phase.CLOSED, "closing": 0}:
            return True
    return False


def _stop_traffic(hardware: Hardware, event_entries: int) -> EventQueue:
    """The earlier owner's rings are nobody's memory now, so what is flushed goes to one that nobody reads."""
    scratch = hardware.heap.allocate(MIN_RING_ENTRIES * CQE.size_bytes, RING_ALIGNMENT)
    hardware.write("events", enabled=0)
    for index in range(hardware.sizes["cqs"]):
        hardware.load(Op.SET_CQ, index, CQ_CONTEXT, address=scratch.start)
    _await_completion_writes(hardware)
    events = EventQueue(hardware, event_entries)
    for index in range(hardware.sizes["qps"]):
        stop_qp(hardware, events, index, reported=False)
    for index in range(hardware.sizes["qps"] * hardware.sizes["uet"]):
        await_close(hardware, index)
    _await_completion_writes(hardware)
    events.poll()
    hardware.overflowed_cqs.clear()
    hardware.heap.free(scratch)
    return events


def _await_completion_writes(hardware: Hardware) -> None:
    """An interrupt waits for every entry to be in memory, and arming a CQ behind its start raises one."""
    hardware.write("acknowledge")
    hardware.write("cq_doorbell", queue=hardware.sizes["cqs"] - 1, index=INDEX_MASK, arm=1)
    wait_for("the writing of completions", lambda: not hardware.read("interrupt")["pending"])
    hardware.write("acknowledge")
