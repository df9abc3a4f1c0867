"""What `--check` leaves out: the values that registers read as. Both functions are for a node at rest."""

from mrcnic.checks import Mismatch
from mrcnic_hw.abi.records import Access


def scramble_registers(random, bus, registers):
    """Give every setting random bits, but for those that start a NIC or a switch's notices."""
    for register in registers:
        if register.access is Access.READ_WRITE and register.name not in ("control", "arn"):
            packed = register.pack(**register.unpack(random.getrandbits(32 * len(register.addresses))))
            for index, address in enumerate(register.addresses):
                bus.write_register(address, packed >> 32 * index & 0xFFFF_FFFF)
    bus.read_register(0)


def compare_registers(bus, model, checker, registers):
    """Returns the counters. The model is not told of the carrier."""
    readable = [
        each for each in registers if each.access in (Access.READ, Access.READ_WRITE, Access.CONSTANT)
    ]
    names = {at: each.name for each in readable for at in each.addresses if each.name != "links"}
    counters = {}
    for address, name in (
        names | {registers.counter_address(name): name for name in registers.counters}
    ).items():
        rtl, expected = bus.read_register(address), model.read_register(address)
        if rtl != expected:
            raise Mismatch(checker.name, checker._cycle, f"the register {name}", rtl, expected)
        if address not in names:
            counters[name] = rtl
    return counters
