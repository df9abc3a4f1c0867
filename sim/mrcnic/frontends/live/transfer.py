"""The course of `mrcnic live`."""

from collections.abc import Callable
from select import select

from mrcnic.errors import InputError
from mrcnic.files import drafting
from mrcnic.frontends.live.end import End, header_bytes
from mrcnic.frontends.live.interface import open_interface
from mrcnic.frontends.live.request import Request
from mrcnic.frontends.live.uet_end import UetEnd
from mrcnic.frontends.lone import lone_nic
from mrcnic.frontends.serve.server import stop_signal
from mrcnic_hw.abi.config import MIN_PMTU


def run_live(request: Request, say: Callable[[str], None]) -> str | None:
    """Return what went wrong with the transfer, if anything did."""
    with open_interface(request.interface) as interface:
        if interface.mtu < (least := MIN_PMTU + header_bytes(request.transport)):
            raise InputError(f"{interface.name}: raise its MTU to at least {least}")
        with lone_nic(request.backend, say, [request.transport]) as simulation, stop_signal() as stop:
            end = (UetEnd if request.transport == "uet" else End)(request, simulation, interface)
            end.card.write(request.card)
            try:
                say(f"{request.ip} is on {interface.name}. Waiting for the card {request.peer}.")
                while not (end.is_done or select([stop], [], [], 0)[0]):
                    end.step(say)
            finally:
                request.card.unlink(missing_ok=True)
                if request.receive and (end.buffers.sink or not end.receiving):
                    with drafting(request.receive.parent) as draft:
                        (draft / request.receive.name).write_bytes(end.buffers.sink)
            counts = ", ".join(f"{name} {count:,}" for name, count in end.nic.counters().items() if count)
    sent = 0 if end.sending else len(request.source)
    print(f"Sent {sent:,} bytes, and received {len(end.buffers.sink):,}.\nCounters: {counts or 'all 0'}")
    return end.problem or ("stopped before the write had completed" if end.sending else None)
