"""`mrcnic ctl` on a real terminal, behind which a board's link leads to a host of a modelled fabric."""

from contextlib import contextmanager

from mrcnic.run.backend import setup_for, start_backend
from mrcnic.run.devices import Switches, open_nic
from mrcnic.scenario import load_plan
from mrcnic_firmware import Board, EvProbeAnswer, EvState, Nic, SerialPort
from mrcnic_hw.abi.board import BOARD_MAGIC, BOARD_REGISTERS, Core
from mrcnic_hw.abi.link import REPLY, UNANSWERED, LinkOp, Outcome, encode
from tests.sim.frontends.ctl.conftest import FABRIC, dead
from tests.sim.frontends.test_selftest import board, terminal


@contextmanager
def board_in_fabric(scenario):
    """Host 0 is the board, and is left as at power-up."""
    plan = load_plan(scenario)
    simulation = start_backend("model", setup_for(plan, scenario.parent))
    Switches(plan, simulation)
    peer = open_nic(plan, simulation, 2)
    simulation.start()
    host, sequence, last = simulation.hosts[0], 0, 0
    identity = BOARD_REGISTERS["identity"].pack(
        magic=BOARD_MAGIC, clock_hz=75_000_000, memory_kib=64, core=Core.NIC, ports=2
    )

    def answer(command):
        nonlocal sequence, last
        op, data, address = command["op"], command["data"], 4 * command["address"]
        match op:
            case LinkOp.READ_BOARD:
                data = identity >> 8 * address & 0xFFFF_FFFF
            case LinkOp.READ_CORE:
                data = host.read_register(address)
            case LinkOp.WRITE_CORE:
                host.write_register(address, data)
                simulation.settle(50_000)
            case LinkOp.READ_MEMORY:
                data = int.from_bytes(host.read_memory(address, 4), "little")
            case LinkOp.SET_LAST:
                last = address
            case LinkOp.FILL:
                host.write_memory(address, bytes(last + 4 - address))
        counted = op >= LinkOp.WRITE_CORE
        sequence = (sequence + counted) % 128
        outcome = Outcome.DONE if counted else Outcome.SKIPPED
        return b"" if op in UNANSWERED else encode(REPLY, sequence=sequence, outcome=outcome, data=data)

    with terminal(answer) as name:
        yield name, simulation, peer


def write_scenario(folder, faults=""):
    scenario = folder / "desk.toml"
    scenario.write_text(f'{FABRIC}planes = 2\nrouting = "srv6"\n[nic]\nprofile = "ecp5"\n{faults}')
    return scenario


def test_a_board_at_power_up_takes_the_fabric_from_options(ctl, tmp_path):
    with board_in_fabric(write_scenario(tmp_path, dead("leaf1-spine0", plane=1))) as (device, simulation, _):
        scenario = write_scenario(tmp_path)
        assert ctl("qps", device)["qps"] == []
        ctl.refuses("say which host it is with --host", "probe", device, "host2")
        ctl.refuses("is not enabled", "events", device)
        found = ctl("probe", device, "host2", "--scenario", scenario, "--host", 0, status=1)
        assert found["faults"] == ["plane1/leaf1-spine0"] and simulation.statistics().frames_lost

        ctl.refuses("give it with --peer-mac", "probe", device, "10.0.0.3")
        status, out, _ = ctl.run("probe", device, "10.0.0.3", "--peer-mac", "02:00:00:00:00:03")
        assert status == 1 and "A board does not know the fabric's links" in out
        ctl.refuses("cannot be read back", "cc", device, "gamma=1")
        assert ctl("cc", device, "gamma=1", "--scenario", scenario)["profile"]["gamma"] == 1
        assert ctl("counters", device)["counters"]["endpoint_packets"] > 4


def test_a_board_keeps_the_qps_that_a_program_has_left(ctl, tmp_path):
    scenario = write_scenario(tmp_path)
    with board_in_fabric(scenario) as (device, simulation, peer):
        # The program reaches the NIC directly, so that it can look on while the serial port is taken.
        nic = Nic(simulation.hosts[0], mac=2 << 40 | 1, ipv4="10.0.0.1", ipv6="fd00::1")
        qp = nic.create_qp(nic.create_cq())
        qp.connect(peer.create_qp(peer.create_cq()).attributes)
        assert "A board cannot tell a QP's number" in ctl.run("qps", device)[1]
        ctl.refuses("give --scratch", "probe", device, "host2")
        ctl.refuses("multiple of 512", "events", device, "--scratch", "0x10000")
        assert ctl("probe", device, "host2", "--scenario", scenario, "--host", 0, "--scratch", "0xf000")["ok"]
        qp.evs.probe(0, 0, 7)
        simulation.settle(100_000)
        [event] = nic.poll_events()
        assert isinstance(event, EvProbeAnswer) and event.probe_id == 7

        assert ctl("deny", device, "--ev", "1:3", "--port", 0) == {"format": 1, "evs": 1, "denied_ports": [0]}
        assert qp.evs.state(1, 3) is EvState.DENIED
        ctl.refuses("cannot tell the paths", "deny", device, "--link", "leaf0-spine0")
        with SerialPort(device) as port:
            Board(port)
            ctl.refuses("nothing else is using", "qps", device)
        assert ctl.run("reset", device, qp.index)[1] == "QP 0 is reset.\n"
        assert ctl("qps", device)["qps"] == []


def test_what_is_no_nic_gets_one_message(ctl):
    for message, answer in (("leads to a switch", board(core=Core.SWITCH)), ("not an mrcnic NIC", board())):
        with terminal(answer) as device:
            ctl.refuses(message, "counters", device)
