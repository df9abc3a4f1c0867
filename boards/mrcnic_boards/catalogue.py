"""The boards that `mrcnic build` knows by name.

The pins are those of amaranth-boards, the delays those of LiteX-Boards, and the Colorlight's headers those of
chubby75. No PHY register is written, so the rest of each delay is the PHY's default. The PHY addresses are
not from schematics: where a bus has one PHY, each address that it may have is polled.
"""

from dataclasses import replace

from amaranth.build import Attrs, Pins, Resource
from amaranth_boards.colorlight_5a75b_r7_0 import Colorlight_5A75B_R70Platform
from amaranth_boards.ecpix5 import ECPIX585Platform
from amaranth_boards.versa_ecp5 import VersaECP5Platform
from amaranth_boards.versa_ecp5_5g import VersaECP55GPlatform

from mrcnic_boards.board import Board, JtagDevice
from mrcnic_hw.abi.board import BoardModel
from mrcnic_hw.abi.config import PROFILES
from mrcnic_hw.abi.switch import SWITCH_PROFILES

VERSA = Board(
    name="versa-nic",
    platform=VersaECP5Platform,
    core=PROFILES["ecp5"],
    memory_bytes=64 << 10,
    mdio_buses=[dict.fromkeys(range(2), port) for port in range(2)],
    loader_options=["--cable", "ft2232"],
    jtag_neighbours=[JtagDevice("ispCLOCK", 0x0019_1043, 8, bypass="set the jumpers of J50 to 1-2 and 3-5")],
    model=BoardModel.VERSA,
    most_lut_percent=80,
)
VERSA_5G = replace(VERSA, name="versa5g-nic", platform=VersaECP55GPlatform)
ECPIX5 = Board(
    name="ecpix5-nic",
    platform=ECPIX585Platform,
    core=replace(PROFILES["ecp5"], ports=1, qps=32),
    memory_bytes=128 << 10,
    mdio_buses=[dict.fromkeys(range(8), 0)],
    tx_clock_delay_ps=2000,
    led="rgb_led.g",
    loader_options=["--board", "ecpix5"],
    # As its reset ends, the PHY reads its mode from the receive data. LiteX-Boards has that reset at N5.
    pulled_up=[*(f"phy_rx_data_0__io[{bit}]" for bit in range(4)), "rst_0__io"],
    model=BoardModel.ECPIX5,
)
ECPIX5_SOC = replace(
    ECPIX5,
    name="ecpix5-soc",
    core=replace(PROFILES["ecp5"], ports=1, roce=1, address_bits=29),
    memory_bytes=0,
    dram="MT41K256M16",
)
COLORLIGHT = Board(
    name="colorlight-switch",
    platform=Colorlight_5A75B_R70Platform,
    core=SWITCH_PROFILES["ecp5"],
    mdio_buses=[{0: 0, 1: 1}],  # Assumed. If they are wrong, so is the link status, but it still forwards.
    rx_data_delay_ps=2000,
    # Its one LED shares a pin with the serial link, so the lights go to the header J1.
    led="header_led",
    more_resources=[
        Resource("header_led", number, Pins(pin, dir="o", conn=("j", 1)), Attrs(IO_TYPE="LVCMOS33"))
        for number, pin in enumerate(["1", "2", "3", "5", "6", "7"])
    ],
    loader_options=["--cable", "ft232"],
    clocked_by_phy=True,
    model=BoardModel.COLORLIGHT,
)
BOARDS = {board.name: board for board in (VERSA, VERSA_5G, ECPIX5, ECPIX5_SOC, COLORLIGHT)}
