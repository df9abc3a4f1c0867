"""What an operator does to running NICs and switches. None of it may harm a write."""

from contextlib import suppress

from mrcnic_firmware import DriverError, State
from mrcnic_firmware.switch import Detour
from mrcnic_hw.abi.config import MPR_UNIT

from .settings import coin


def tend_qp(random, end):
    qp, nic = end.qp, end.host.nic
    qp.query()
    if coin(random, 0.3):
        random.choice([end.host.cqs[0].arm, nic.arm_events, nic.acknowledge_interrupt])()
    if coin(random, 0.1):
        ports = range(nic.sizes["ports"])
        nic.deny_ports(random.sample(ports, random.randrange(len(ports))))
    if end.options.transport == "mrc" and qp.state is State.RTS:
        _tend_paths(random, end)
        if coin(random, 0.3):
            mprs = [MPR_UNIT, random.randrange(MPR_UNIT, end.options.mpr + 1, MPR_UNIT)]
            qp.tune(mpr=random.choice(mprs) if end.options.dynamic_mpr else None, flow_control=coin(random))
    end.host.sync()


def _evs(end):
    profile = end.qp.evs.profile
    return [(port, k) for port in profile.ports for k in range(profile.evs_per_port)]


def bad_evs(end):
    """As the model has them. They are too few to meet by chance."""
    row, stride = end.host.watch.model.owners["paths"].qps[end.qp.index], end.host.nic._hardware.evs_per_port
    return (
        [(port, k) for port, k in _evs(end) if row.health(port * stride + k).bad] if row.doubted_evs else []
    )


def _tend_paths(random, end):
    qp, profile, evs, bad = end.qp, end.qp.evs.profile, _evs(end), bad_evs(end)
    for ev in random.sample(evs, min(len(evs), 4)) + random.sample(bad, min(len(bad), 1)):
        qp.evs.query(*ev)
        if ev in profile.denied:
            profile.allow(*ev)
        elif coin(random):
            with suppress(DriverError):  # The driver keeps the last one.
                profile.deny(*ev)
                if coin(random):
                    profile.allow(*ev)
    qp.evs.probe(*random.choice(evs), random.getrandbits(16), control_class=coin(random))


def tend_switch(random, driver, routes, *, adaptive):
    host = random.randrange(len(routes))
    if len(group := routes[host]) > 1:
        kind = random.choice(["withdrawn", "rationed"]) if adaptive else "withdrawn"
        avoided = {kind: frozenset(random.sample(group, coin(random, 0.7)))}
        driver.set_detour(host, group, Detour(**avoided, share=random.random()))
