"""Giving the switches and NICs of a simulation the settings of a plan."""

from dataclasses import replace
from ipaddress import IPv4Address, IPv6Address
from random import Random
from typing import Any

from mrcnic.backends.base import Simulation
from mrcnic.network import Endpoint, FaultKind, FaultWatch
from mrcnic.run.classes import set_classes
from mrcnic.run.rerouting import Rerouting
from mrcnic.scenario.plan import Plan, PortSettings, SwitchPlan
from mrcnic.scenario.routing import controller_for
from mrcnic_firmware import Nic
from mrcnic_firmware.switch import SwitchDriver
from mrcnic_hw.abi.csig import LOCATORS

MAC_BASE = 0x02_00_00_00_00_00
IPV4_BASE = IPv4Address("10.0.0.0")
IPV6_BASE = IPv6Address("fd00::")
FIRST_SOURCE_PORT = 0xC000


def open_nic(plan: Plan, simulation: Simulation, host: int) -> Nic:
    nic = Nic(
        simulation.hosts[host],
        mac=MAC_BASE + host + 1,
        ipv4=IPV4_BASE + host + 1,
        ipv6=IPV6_BASE + host + 1,
        uet=plan.uet,
        llr=plan.llr,
        cbfc=plan.cbfc,
        channels=plan.channels,
        **vars(plan.qp.nic) | _roce_arguments(plan, host),
    )
    nic.deny_ports(plan.qp.denied_ports)
    return nic


def _roce_arguments(plan: Plan, host: int) -> dict[str, Any]:
    """The plan's are for the fastest host, but a pause and the line rate go by this one's link."""
    if (roce := plan.roce) is None:
        return {}
    gbps = plan.network.host_gbps[host]
    dcqcn = replace(roce.dcqcn, line_gbps=gbps, min_gbps=min(roce.dcqcn.min_gbps, gbps))
    of_rc = {"dcqcn": dcqcn} if plan.nic.roce else {}
    if roce.pfc is None:
        return of_rc
    return {**of_rc, "pfc": replace(roce.pfc, link_gbps=gbps), "crowded_bytes": roce.crowded_bytes}


def draw_entropy(random: Random) -> int:
    """A flow label above a source port. XORing an EV's number into it keeps the port's two top bits."""
    return random.getrandbits(16) << 16 | random.randrange(FIRST_SOURCE_PORT, 1 << 16)


class Switches:
    """Every switch, routed and salted. The settings of their ports follow the plan's slow faults."""

    def __init__(self, plan: Plan, simulation: Simulation) -> None:
        self._plan = plan
        self._written: dict[Endpoint, PortSettings] = {}
        self.drivers = [
            SwitchDriver(bus, switch.config)
            for bus, switch in zip(simulation.switches, plan.switches, strict=True)
        ]
        controller = controller_for(plan.network, plan.routing, plan.srh, plan.qp.ip)
        # Only a damaged frame can be addressed to an absent host. Notifications read every row.
        may_stray = any(fault.kind is FaultKind.CORRUPT for fault in plan.network.faults)
        hosts = (
            None
            if may_stray or any(each.config.arn for each in plan.switches)
            else plan.network.present_hosts
        )
        for index, (driver, switch) in enumerate(zip(self.drivers, plan.network.switches, strict=True)):
            controller.set_up(index, driver, hosts)
            if plan.llr:
                driver.set_llr(plan.llr, clock_mhz=plan.clock_mhz)
            if plan.cbfc:
                driver.set_cbfc(plan.cbfc, plan.channels, clock_mhz=plan.clock_mhz)
            driver.set_queueing(trim_bytes=plan.trim_bytes)
            if interval_ns := plan.switches[index].csig_interval_ns:
                driver.set_csig(interval_ns=interval_ns, clock_mhz=plan.clock_mhz)
            set_classes(plan, plan.switches[index], driver)
            if rules := plan.switches[index].rules:
                driver.set_rules(rules)
            self._set_edges(plan.switches[index], driver)
            driver.set_salt(f"{plan.seed}/{switch.plane}/{switch.name}")
        slow = [fault for fault in plan.network.faults if fault.kind is FaultKind.SLOW]
        self._ports = FaultWatch(slow, 0, self._set_ports)
        self._routes = Rerouting(plan, self.drivers).watch
        self._set_arn(telling=True)

    @property
    def next_change_ns(self) -> float:
        return min(self._ports.next_change_ns, self._routes.next_change_ns)

    def follow(self, now_ns: float) -> None:
        self._routes.follow(now_ns)
        self._ports.follow(now_ns)

    def fall_silent(self) -> None:
        """Notices go on for as long as a link is down, and the fabric would never come to rest."""
        self._set_arn(telling=False)

    def _set_edges(self, switch: SwitchPlan, driver: SwitchDriver) -> None:
        if switch.schedule and switch.config.edge_ports:
            links = self._plan.network.links
            hosts = {
                number: links[port.link].a.node for number, port in enumerate(switch.ports) if port.last_hop
            }
            driver.set_edges(hosts, switch.schedule)

    def _set_arn(self, *, telling: bool) -> None:
        for driver, switch in zip(self.drivers, self._plan.switches, strict=True):
            if switch.config.arn:
                neighbours = [number for number, port in enumerate(switch.ports) if not port.last_hop]
                driver.set_arn(neighbours, period_cycles=switch.arn_period_cycles * telling)

    def _set_ports(self, time_ns: float) -> None:
        for index, (driver, switch) in enumerate(zip(self.drivers, self._plan.switches, strict=True)):
            for port in range(len(switch.ports)):
                endpoint = Endpoint(self._plan.network.hosts + index, port)
                settings = self._plan.port_settings(endpoint, time_ns)
                if self._written.get(endpoint) != settings:
                    self._written[endpoint] = settings
                    driver.set_port(
                        port,
                        queue_bytes=settings.data_queue_bytes,
                        control_queue_bytes=settings.control_queue_bytes,
                        ecn_bytes=(settings.ecn_min_bytes, settings.ecn_max_bytes),
                        trim=settings.trim,
                        last_hop=settings.last_hop,
                    )
                    if switch.config.csig:
                        gbps = self._plan.link_gbps(settings.link, time_ns)
                        driver.set_csig_port(port, gbps=gbps, locator=index % LOCATORS)
