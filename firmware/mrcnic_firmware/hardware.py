"""The NIC's registers by name, and the resources that the driver's objects share."""

from collections.abc import Callable
from functools import partial
from itertools import starmap

from mrcnic_firmware.allocation import Domains, Handles, Heap
from mrcnic_firmware.device import REBUILD, Device, check_identity
from mrcnic_firmware.errors import DriverError
from mrcnic_firmware.ev_table import EvRow, EvTable, Route
from mrcnic_hw.abi.blocks import CONTROLLER_BLOCKS, OPTIONS, Block
from mrcnic_hw.abi.cbfc import MAX_CHANNELS, cbfc_block
from mrcnic_hw.abi.commands import EV, REGION, Op
from mrcnic_hw.abi.controllers import CONTROLLERS, block_of
from mrcnic_hw.abi.dcqcn import Dcqcn
from mrcnic_hw.abi.nic import NIC_REGISTERS, registers_with
from mrcnic_hw.abi.options import NicOptions
from mrcnic_hw.abi.pfc import Pfc
from mrcnic_hw.abi.records import Register
from mrcnic_hw.abi.rings import MAX_RING_ENTRIES, MIN_RING_ENTRIES
from mrcnic_hw.abi.transports import TRANSPORTS
from mrcnic_hw.abi.uet import UetOptions
from mrcnic_hw.abi.units import within

QP_NUMBER_BITS = 16
"""Fewer than the BTH's 24, so that a SACK's spdcid and dpdcid hold the whole number."""
KEY_BITS = 32
PATIENCE = 10_000
"""Questions in a row with the same answer, after which a wait for the NIC is given up."""


class Hardware:
    """`registers` are those of the blocks that the NIC has."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._argument: dict[int, int] = {}
        self.registers = NIC_REGISTERS
        identity = self.read("identity")
        check_identity("NIC", NIC_REGISTERS["identity"], identity)
        self.sizes = {name: identity[name] for name in ("ports", "address_bits")} | _powers(identity)
        found = {slot: device.read_register(offset) for slot, offset in enumerate(CONTROLLER_BLOCKS)}
        self.used_slots = [slot for slot in found if found[slot]]
        self.controllers = {
            name: slot
            for slot in self.used_slots
            for name in CONTROLLERS
            if block_of(name, slot).id == found[slot]
        }
        """The slots of those that this driver knows."""
        options = [each for each in NIC_REGISTERS.blocks.values() if each.offset not in CONTROLLER_BLOCKS]
        channels, found_id = range(1, MAX_CHANNELS + 1), device.read_register(OPTIONS["cbfc"])
        self.sizes["cbfc"] = next((n for n in channels if cbfc_block(n, in_switch=False).id == found_id), 0)
        options = [
            cbfc_block(self.sizes["cbfc"], in_switch=False) if each.name == "cbfc" else each
            for each in options
        ]
        blocks = (*filter(self._has, options), *starmap(block_of, self.controllers.items()))
        self.registers = registers_with(blocks, self.sizes["qps"], self.sizes["cqs"])
        self.sizes |= {each.size: int(name in self.registers.blocks) for name, each in TRANSPORTS.items()}
        self.sizes |= {name: int(name in self.registers.blocks) for name in ("vlan", "pfc")}
        if self.sizes["uet"]:
            self.sizes |= _powers(self.read("uet_sizes"))
            self.resources = Handles("UET resource", self.sizes["resources"], QP_NUMBER_BITS)
        self.uet = UetOptions()
        self.listening: set[tuple[int, int, int]] = set()
        """The job, pid and index of each UET listener."""
        self.domains = Domains(1 << REGION.fields["pd"].bits)
        self.denied_ports: tuple[int, ...] = ()
        self.evs_per_port = self.sizes["evs"] >> (self.sizes["ports"] - 1).bit_length()
        self.ev_rows_per_port = self.sizes["ev_rows"] >> (self.sizes["ports"] - 1).bit_length()
        self.ev_tables = [
            EvTable(self.ev_rows_per_port, partial(self.set_ev_row, port))
            for port in range(self.sizes["ports"])
        ]
        self.was_enabled = bool(self.read("control")["enabled"])
        # The NIC remembers nothing of its earlier owner's numbers, but its counters differ from life to life.
        life = self.counter("rx_frames") + self.counter("tx_frames") if self.was_enabled else None
        self.overflowed_cqs: set[int] = set()
        self.heap = Heap(device.memory)
        self.qp_numbers = Handles("QP", self.sizes["qps"], QP_NUMBER_BITS, life)
        self.cq_numbers = Handles("CQ", self.sizes["cqs"], QP_NUMBER_BITS)
        self.keys = Handles("memory region", self.sizes["regions"], KEY_BITS, life)

    def _has(self, block: Block) -> bool:
        found = self.device.read_register(block.offset)
        if found not in (0, block.id):
            raise DriverError(f"this NIC's {block.name} registers are not those of this driver; {REBUILD}")
        return found == block.id

    def counter(self, name: str) -> int:
        return self.device.read_register(self.registers.counter_address(name))

    def counters(self) -> dict[str, int]:
        return {name: self.counter(name) for name in self.registers.counters}

    def read(self, name: str) -> dict[str, int]:
        return self.registers[name].read(self.device.read_register)

    def write(self, name: str, /, **fields: int) -> None:
        for address, word in self.registers[name].writes(**fields):
            self.device.write_register(address, word)

    def set_up(self, options: NicOptions, dcqcn: Dcqcn | None = None, pfc: Pfc | None = None) -> None:
        """Write all the NIC's settings but `control`. Without `pfc`, no pause is obeyed or sent."""
        settings = (pfc or Pfc(obeyed=(), sent=())).registers()
        settings |= {each.register: options.fields(each.register) for each in options.declared.values()}
        settings["roce"] |= (dcqcn or Dcqcn()).fields("roce")
        settings["vlan"]["enabled"] = options.vlan is not None
        for name, fields in settings.items():
            if name in self.registers.registers:
                self.write(name, **fields)

    def set_uet(self, options: UetOptions, controller: str | None = None) -> None:
        """The targets are advised by that controller, or else by the first that suits UET."""
        self.uet = options
        self.write("uet", **options.fields(), cc=self.controllers.get(controller or "", 0))

    def load(self, op: Op, index: int, record: Register, /, **fields: int) -> None:
        """Carry out a command that takes a record, writing only the argument's words that change."""
        self.stage(record, **fields)
        self.write("command", op=op, index=index)

    def stage(self, record: Register, /, **fields: int) -> None:
        """Make that an argument of the commands that follow."""
        if record.name not in self.registers.registers:
            raise DriverError(f"this NIC has no `{record.name}` like this driver's; {REBUILD}")
        for address, word in record.writes(**fields):
            if self._argument.get(address) != word:
                self.device.write_register(address, word)
                self._argument[address] = word

    def set_ev_row(self, port: int, row: int, ev: EvRow) -> None:
        self.load(Op.SET_EV, 0, EV, port=port, row=row, **ev._asdict())

    def set_route(self, index: int, port: int, route: Route) -> None:
        self.load(Op.SET_ROUTE, index, EV, port=port, **route._asdict())

    def query_qp(self, index: int) -> dict[str, int]:
        self.write("command", op=Op.QUERY_QP, index=index)
        return self.read("report")


def _powers(fields: dict[str, int]) -> dict[str, int]:
    return {name.removesuffix("_log"): 1 << value for name, value in fields.items() if name.endswith("_log")}


def wait_for(what: str, remaining: Callable[[], object]) -> None:
    """Ask until nothing remains. Give up when the answer has long stayed the same."""
    patience, before = PATIENCE, None
    while now := remaining():
        patience, before = patience - 1 if now == before else PATIENCE, now
        if not patience:
            raise DriverError(f"{what} did not end; reset the NIC")


def ports_of(mask: int) -> tuple[int, ...]:
    return tuple(port for port in range(mask.bit_length()) if mask >> port & 1)


def ring_entries(name: str, wanted: int) -> int:
    """The size of the smallest ring with that many entries."""
    within(name, wanted, 1, MAX_RING_ENTRIES)
    return max(MIN_RING_ENTRIES, 1 << (wanted - 1).bit_length())
