"""The driver: one set of verbs-like objects over any device."""

from mrcnic_firmware.board import Board
from mrcnic_firmware.completions import Completion, CompletionQueue
from mrcnic_firmware.device import Device
from mrcnic_firmware.errors import DriverError, QueueFull
from mrcnic_firmware.ev_profile import EvProfile, EvState
from mrcnic_firmware.events import (
    AsyncEvent,
    CqOverflow,
    EvBad,
    EventsLost,
    EvGood,
    EvProbeAnswer,
    PeerPortsChanged,
    PortsChanged,
    QpFailed,
)
from mrcnic_firmware.evs import Ev, EvField, generate_evs
from mrcnic_firmware.link import LinkError
from mrcnic_firmware.nic import Nic
from mrcnic_firmware.options import QpAttributes
from mrcnic_firmware.qp import QueuePair, State
from mrcnic_firmware.region import MemoryRegion
from mrcnic_firmware.send_ring import Write
from mrcnic_firmware.serial_port import SerialPort
from mrcnic_firmware.served import ServedDevice
from mrcnic_firmware.uet_endpoint import Endpoint, Sent
from mrcnic_firmware.uet_listener import Listener, Received
from mrcnic_firmware.uet_qp import UetAddress, UetQp
from mrcnic_hw.abi.cbfc import Cbfc, Channel
from mrcnic_hw.abi.commands import Encapsulation
from mrcnic_hw.abi.dcqcn import Dcqcn
from mrcnic_hw.abi.fabric import Fabric
from mrcnic_hw.abi.llr import Llr
from mrcnic_hw.abi.nscc import Congestion
from mrcnic_hw.abi.options import QpOptions
from mrcnic_hw.abi.pfc import Pfc
from mrcnic_hw.abi.rings import Status
from mrcnic_hw.abi.telemetry import Telemetry
from mrcnic_hw.abi.uet import UetOptions
