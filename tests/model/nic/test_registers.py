"""The register space."""

from mrcnic_hw.abi.nic import LAYOUT, NIC_REGISTERS, identity_of

from .rig import CONFIG, Host, wqe, write_frame

IDENTITY = {"version": 2, "magic": 0x4D52433, "layout": LAYOUT} | identity_of(CONFIG)


def test_the_identity_gives_the_sizes():
    assert Host().read("identity") == IDENTITY


def test_settings_read_back_and_reach_the_wire():
    a = Host(trimmable=0)
    a.write("control", enabled=1, hop_limit=9, udp_port=4791)
    a.write("dscp", no_trim=5)
    a.post(wqe(4))
    (envelope,) = (packet.envelope for packet in a.packets())
    assert (envelope.ip.hop_limit, envelope.udp_dport, envelope.ip.dscp) == (9, 4791, 5)
    assert a.read("control").items() >= {"enabled": 1, "hop_limit": 9, "udp_port": 4791}.items()


def test_unknown_addresses_and_commands_and_other_rings_do_nothing():
    a = Host()
    a.nic.write_register(0x7FC, 1)
    a.nic.write_register(NIC_REGISTERS["identity"].offset, 1)
    a.write("command", op=15)
    a.write("send_doorbell", queue=0, index=5)
    assert (a.nic.read_register(0x7FC), a.nic.read_register(NIC_REGISTERS["qp_context"].offset)) == (0, 0)
    assert (a.read("identity"), a.packets(), a.completions) == (IDENTITY, [], [])


def test_a_nic_that_is_not_enabled_neither_receives_nor_times_out():
    a = Host()
    a.post(wqe(4))
    a.packets()
    a.write("control", enabled=0)
    a.tick = 1 << 20
    assert (a.take(write_frame(0)), a.nic.wake_tick) == ([], None)
    assert a.counts() == {"data_packets": 1, "rx_foreign": 1}
