"""The NIC: the object from which all others are made."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from ipaddress import IPv4Address, IPv6Address
from typing import Any, cast

from mrcnic_firmware.completions import CompletionQueue
from mrcnic_firmware.congestion import Profiles
from mrcnic_firmware.defaults import given, path_of, with_defaults
from mrcnic_firmware.device import Device
from mrcnic_firmware.errors import DriverError
from mrcnic_firmware.ev_profile import EvProfile
from mrcnic_firmware.events import AsyncEvent
from mrcnic_firmware.evs import Ev
from mrcnic_firmware.hardware import Hardware, ports_of, ring_entries
from mrcnic_firmware.options import check_transport, mpr_units, under_uet
from mrcnic_firmware.qp import QueuePair
from mrcnic_firmware.region import MemoryRegion, allocated
from mrcnic_firmware.takeover import clear
from mrcnic_firmware.uet_endpoint import Endpoint
from mrcnic_firmware.uet_listener import Listener
from mrcnic_firmware.uet_qp import UetAddress, UetQp
from mrcnic_hw.abi.cbfc import Cbfc, Channel
from mrcnic_hw.abi.commands import Encapsulation
from mrcnic_hw.abi.config import MIN_PMTU
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.controllers import name_of
from mrcnic_hw.abi.dcqcn import Dcqcn
from mrcnic_hw.abi.fabric import Fabric, Path
from mrcnic_hw.abi.llr import Llr
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.options import NicOptions, QpOptions
from mrcnic_hw.abi.pfc import Pfc
from mrcnic_hw.abi.transports import TRANSPORTS
from mrcnic_hw.abi.uet import UetOptions
from mrcnic_hw.abi.units import mask_of, within


class Nic:
    """Takes over a device: stops whatever an earlier owner left running, clears its tables and enables it.

    `sizes` holds what the NIC was built with, under the names of `NicConfig`, and `features` names its
    transports, options and controllers. One of its CQs holds events.
    On a `vlan` it tags its frames and takes no other VLAN's. VLAN 0 gives them a priority tag.
    The defaults of its QPs follow from `fabric`. `options` are those of `NicOptions`.
    """

    def __init__(
        self,
        device: Device,
        *,
        mac: int,
        ipv4: IPv4Address | str,
        ipv6: IPv6Address | str,
        fabric: Fabric | None = None,
        dcqcn: Dcqcn | None = None,
        pfc: Pfc | None = None,
        uet: UetOptions | None = None,
        llr: Llr | None = None,
        cbfc: Cbfc | None = None,
        channels: Sequence[Channel] = (),
        csig_ethertype: int | None = None,
        **options: Any,
    ) -> None:
        self.mac, self.ipv4, self.ipv6 = mac, IPv4Address(ipv4), IPv6Address(ipv6)
        self.fabric, own = fabric or Fabric(), NicOptions(**options)
        if own.vlan is None and own.vlan_priority:
            raise ValueError("vlan_priority needs a vlan; give vlan=0 for a priority tag alone")
        address = {"mac": mac, "ipv4": int(self.ipv4), "ipv6": int(self.ipv6)}
        NIC_REGISTERS["address"].pack(**address)
        event_entries = ring_entries("event_entries", own.event_entries)

        self._hardware = hardware = Hardware(device)
        if not hardware.sizes["roce"] and (dcqcn or own.ack_dscp is not None):
            raise ValueError("dcqcn and ack_dscp need a NIC that is built with roce=1")
        if pfc and not hardware.sizes["pfc"]:
            raise ValueError("pfc needs a NIC that is built with pfc=1 or roce=1")
        if uet and not hardware.sizes["uet"]:
            raise ValueError("uet needs a NIC that is built with uet=1")
        if hardware.sizes["uet"]:
            uet = UetOptions.derived(Path(hardware.sizes, self.fabric), **given(uet or UetOptions()))
            within("pmtu", uet.pmtu or 0, MIN_PMTU, hardware.sizes["pmtu"])
            mpr_units(uet.mpr or 0, hardware.sizes["mpr"])
        if llr and "llr" not in hardware.registers.blocks:
            raise ValueError("llr needs a NIC that is built with llr_bytes")
        if (cbfc or channels) and not hardware.sizes["cbfc"]:
            raise ValueError("cbfc and channels need a NIC that is built with cbfc")
        of_credits = (cbfc or Cbfc()).registers(channels, hardware.sizes["cbfc"])
        knows_csig = "csig" in hardware.registers.blocks
        if csig_ethertype is not None and not knows_csig:
            raise ValueError("csig_ethertype needs a NIC that is built with the controller telemetry")
        of_csig = {} if csig_ethertype is None else {"ethertype": csig_ethertype}
        NIC_REGISTERS["csig"].pack(**of_csig)
        if own.vlan is not None and not hardware.sizes["vlan"]:
            raise DriverError("this NIC cannot tag its frames: build it with vlan=1, or give no vlan")
        own = NicOptions.derived(Path(hardware.sizes, self.fabric), **given(own))
        self._fabric = own.fields("fabric")
        path = path_of(QpOptions(), hardware.sizes, self.fabric, own.backlog_bytes)
        self._profiles = Profiles(hardware, path, dcqcn)
        self.sizes, self.features = hardware.sizes, tuple(hardware.registers.blocks)
        self._events = clear(hardware, event_entries)
        hardware.set_up(own, dcqcn, pfc)
        if uet:
            hardware.set_uet(uet)
        if knows_csig:
            hardware.write("csig", **of_csig)
        if "llr" in hardware.registers.blocks:
            hardware.write("llr", enabled=bool(llr), **(llr or Llr()).fields())
        for name in of_credits if hardware.sizes["cbfc"] else ():
            hardware.write(name, **of_credits[name])
        hardware.write("address", **address)
        hardware.write("control", enabled=1, **own.fields())

    def allocate(self, size: int, *, remote_write: bool = False, pd: int = 0) -> MemoryRegion:
        """A region of new memory, whose contents are unspecified."""
        self._hardware.domains.name(pd)
        return allocated(self._hardware, size, address=None, remote_write=remote_write, pd=pd)

    def register(
        self,
        bus_address: int,
        size: int,
        *,
        address: int | None = None,
        remote_write: bool = False,
        pd: int = 0,
    ) -> MemoryRegion:
        """A region over existing memory. Its virtual `address` is the bus address unless one is given."""
        self._hardware.domains.name(pd)
        block = range(bus_address, bus_address + size)
        address = bus_address if address is None else address
        return MemoryRegion(
            self._hardware, block, address=address, remote_write=remote_write, pd=pd, owned=False
        )

    def create_cq(self, entries: int = 512, *, may_overflow: bool = False) -> CompletionQueue:
        return CompletionQueue(self._hardware, entries, may_overflow=may_overflow)

    def create_ev_profile(
        self,
        evs: Sequence[Ev] | None = None,
        *,
        encapsulation: Encapsulation = Encapsulation.NONE,
        ports: Iterable[int] | None = None,
        evs_per_port: int | None = None,
        min_active_evs: int | None = None,
    ) -> EvProfile:
        """Automatic without `evs`, otherwise explicit. `generate_evs` makes those of a generated profile."""
        return EvProfile(
            self._hardware,
            evs,
            encapsulation=encapsulation,
            ports=ports,
            evs_per_port=evs_per_port,
            min_active_evs=min_active_evs,
        )

    def congestion_profile(self, controller: str, /, **given: Any) -> Any:
        """That controller's settings, for `QpOptions.congestion`. The rest follow from `fabric`."""
        return self._profiles.derived(controller, **given)

    def create_qp(
        self,
        cq: CompletionQueue,
        options: QpOptions | None = None,
        *,
        receive_cq: CompletionQueue | None = None,
        ev_profile: EvProfile | None = None,
    ) -> QueuePair:
        """A QP in `RESET`, whose work completes on `cq`, unless its receives are given a CQ of their own."""
        options = options or QpOptions()
        self._hardware.domains.name(options.pd)
        return self._create_qp(cq, options, receive_cq, ev_profile)

    def create_endpoint(
        self,
        job: int,
        *,
        pid: int = 0,
        index: int = 0,
        generation: int = 0,
        initiator: int | None = None,
        peers: int = 16,
        receives: int = 64,
        options: QpOptions | None = None,
        ev_profile: EvProfile | None = None,
        seed: int | None = None,
    ) -> Endpoint:
        """Of UET. Targets know it by `initiator`, by default its `pid`. `options` are those of its QPs.

        `receives` writes with header data may wait to be polled. A `seed` makes its first PSNs repeatable.
        """
        own = replace(options or QpOptions(), transport="uet")
        if own.pd:
            raise ValueError("pd must be left to the endpoint, which takes one of its own")
        self._advise_targets(own)
        ip = self.ipv6 if own.ip == 6 else self.ipv4
        return Endpoint(
            self._hardware,
            self._events,
            lambda cq, pd: cast(UetQp, self._create_qp(cq, replace(own, pd=pd), None, ev_profile)),
            UetAddress(ip=ip, mac=self.mac, pid=pid, index=index, generation=generation),
            job=job,
            initiator=pid if initiator is None else initiator,
            peers=peers,
            send_entries=own.send_entries,
            receives=receives,
            seed=seed,
        )

    def listen(
        self,
        job: int,
        *,
        pid: int = 0,
        index: int = 0,
        generation: int = 0,
        receives: int = 64,
        options: QpOptions | None = None,
    ) -> Listener:
        """The receiving half of an endpoint alone. Of `options` it uses `pd` and `congestion`."""
        own = replace(options or QpOptions(), transport="uet")
        self._advise_targets(own)
        address = {"job": job, "pid": pid, "index": index, "generation": generation}
        return Listener(
            self._hardware, self._events, pd=self._hardware.domains.name(own.pd), receives=receives, **address
        )

    def _advise_targets(self, options: QpOptions) -> None:
        check_transport(options, self.sizes)
        settings = self._profiles.choose(options)
        self._hardware.set_uet(self._hardware.uet, name_of(settings))
        if SignalKind.CREDIT in settings.asks_for:  # The targets keep what they need of it.
            self._profiles.release(self._profiles.take(settings))

    def _create_qp(
        self,
        cq: CompletionQueue,
        options: QpOptions,
        receive_cq: CompletionQueue | None,
        ev_profile: EvProfile | None,
    ) -> QueuePair:
        check_transport(options, self.sizes)
        if not (connects := TRANSPORTS[options.transport].connects):
            options = under_uet(options, self._hardware.uet)
        options = replace(options, congestion=self._profiles.choose(options))
        options = with_defaults(options, self.sizes, self.fabric)
        shape = {name: getattr(options, name) for name in ("ports", "evs_per_port", "min_active_evs")}
        if ev_profile is None:
            ev_profile = EvProfile(self._hardware, None, **shape)
        elif ev_profile.hardware is not self._hardware:
            raise ValueError("ev_profile must be one of this NIC's")
        elif given := [name for name, value in shape.items() if value is not None]:
            raise ValueError(f"{given[0]} must be left to the EV profile")
        return (QueuePair if connects else UetQp)(
            self._hardware,
            self._events,
            self._profiles,
            mac=self.mac,
            ip=self.ipv6 if options.ip == 6 else self.ipv4,
            send_cq=cq,
            receive_cq=receive_cq or cq,
            ev_profile=ev_profile,
            options=options,
        )

    def deny_ports(self, ports: Iterable[int]) -> None:
        """Send nothing on these ports while another is up. The others are allowed again."""
        mask = mask_of("ports", ports, self.sizes["ports"])
        if mask.bit_count() == self.sizes["ports"]:
            raise ValueError("ports must leave at least one port allowed")
        self._hardware.write("fabric", denied_ports=mask, **self._fabric)
        self._hardware.denied_ports = ports_of(mask)

    def poll_events(self) -> list[AsyncEvent]:
        """The events since the last call, in order."""
        return self._events.poll()

    def arm_events(self) -> None:
        """Ask for one interrupt, as soon as the event CQ has an entry that has not been read."""
        self._events.ring.announce(arm=True)

    def interrupt_pending(self) -> bool:
        return bool(self._hardware.read("interrupt")["pending"])

    def acknowledge_interrupt(self) -> None:
        """Poll the armed CQs afterwards, and arm them again."""
        self._hardware.write("acknowledge")

    def counters(self) -> dict[str, int]:
        """Every counter. They count from reset, and wrap at 2^32."""
        return self._hardware.counters()

    def ports_up(self) -> list[int]:
        """The ports that have carrier."""
        return list(ports_of(self._hardware.read("links")["up"]))
