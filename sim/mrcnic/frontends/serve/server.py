"""The course of `mrcnic serve`: open the sockets, start the fabric, and serve until a signal comes."""

import shlex
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector

from mrcnic.checks import FAILURES, problem_of
from mrcnic.errors import InputError
from mrcnic.files import prepare_folder
from mrcnic.frontends.serve.client import Client
from mrcnic.frontends.serve.fabric import ServedFabric
from mrcnic.frontends.serve.sockets import listening
from mrcnic.run.backend import check_captures, choose_backend, setup_for, start_backend
from mrcnic.scenario import Plan

MAX_CLIENTS = 256


def serve(
    plan: Plan, *, backend: str, check: bool, captures: Sequence[int], out: Path, say: Callable[[str], None]
) -> str | None:
    """Return what went wrong in the fabric, if that and not a signal was the end."""
    if sys.platform != "linux":
        raise InputError("serve needs Linux; `mrcnic run` simulates a scenario anywhere")
    spoken = plan.qp.options.transport
    if others := {flow.transport for flow in plan.flows} - {spoken}:
        raise InputError(
            f"{plan.name}: programs that are served speak only {spoken.upper()}; "
            f'remove transport = "{min(others)}"'
        )
    hosts = plan.network.present_hosts
    check_captures(plan, captures)
    backend = choose_backend(backend, check=check, waves=False, announce=say, plans=[plan])
    prepare_folder(out)
    setup = replace(setup_for(plan, out), captures=tuple(sorted(set(captures))), check=check, announce=say)
    try:
        with ExitStack() as stack:
            stack.enter_context(_on_signals(signal.default_int_handler))
            listeners = [stack.enter_context(listening(out / f"host{host}.sock")) for host in hosts]
            simulation = stack.enter_context(closing(start_backend(backend, setup)))
            fabric = ServedFabric(plan, simulation, say)
            stop = stack.enter_context(stop_signal())
            say(
                f"Serving host{hosts[0]} to host{hosts[-1]} on the {backend} back end, until Ctrl-C. "
                f"For programs: export MRCNIC_DEVICES={shlex.quote(str(out.resolve()))}"
            )
            _serve_clients(fabric, listeners, stop)
            statistics = simulation.statistics()
            checked = f", and {statistics.checked_events:,} events agreed with the model" if check else ""
            say(
                f"Stopped after {simulation.now_ns / 1000:,.1f} us at an assumed {plan.clock_mhz:g} MHz. "
                f"Faults took {statistics.frames_lost:,} frames{checked}."
            )
    except FAILURES as failure:
        return problem_of(failure)
    except OSError as error:
        raise InputError(f"cannot go on serving in {out}: {error}") from error
    return None


def _serve_clients(fabric: ServedFabric, listeners: list[socket.socket], stop: socket.socket) -> None:
    clients: set[Client] = set()

    def follow(client: Client, lives_on: bool) -> None:
        if lives_on:
            selector.modify(client.socket, EVENT_WRITE if client.has_output else EVENT_READ, client)
        else:
            selector.unregister(client.socket)
            clients.remove(client)
            client.close()

    with DefaultSelector() as selector:
        selector.register(stop, EVENT_READ)
        for listener, host in zip(listeners, fabric.hosts, strict=True):
            selector.register(listener, EVENT_READ, host)
        while True:
            ready = [key for key, _ in selector.select(None if fabric.at_rest else 0)]
            for client in (key.data for key in ready if key.data in clients):
                follow(client, client.serve())
            for host in (key.data for key in ready if key.data in fabric.hosts):
                with suppress(BlockingIOError, ConnectionError):
                    connection, _ = listeners[host.number].accept()
                    if len(clients) < MAX_CLIENTS:
                        clients.add(client := Client(connection, fabric, host))
                        selector.register(connection, EVENT_READ, client)
                    else:
                        connection.close()
            if any(key.fileobj is stop for key in ready):
                break
            if not fabric.at_rest:
                fabric.run_slice()
            for client in [each for each in clients if each.is_waiting]:
                follow(client, client.resume())
    for client in clients:
        client.socket.close()
    for host in fabric.hosts:
        if host.claimed:
            fabric.say(f"{host.name}: the program is still running. It has received {host.received}.")
            host.release()


@contextmanager
def _on_signals(handler: Callable[..., object]) -> Iterator[None]:
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        signals.append(signal.SIGHUP)
    before = {each: signal.signal(each, handler) for each in signals}
    try:
        yield
    finally:
        for each, earlier in before.items():
            signal.signal(each, earlier)


@contextmanager
def stop_signal() -> Iterator[socket.socket]:
    """A socket that a signal makes readable. An exception could strike in the middle of a cycle."""
    stop, wake = socket.socketpair()
    with stop, wake, _on_signals(lambda *_: wake.send(b"!")):
        yield stop
