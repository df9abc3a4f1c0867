"""A Linux interface as the NIC's cable. Nothing here creates an interface or changes its settings."""

import errno
import os
import socket
import struct
import sys
from array import array
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from mrcnic.backends.base import MIN_FRAME_BYTES
from mrcnic.errors import InputError

_SIOCGIFFLAGS, _SIOCGIFMTU, _SIOCGIFHWADDR, _SIOCETHTOOL = 0x8913, 0x8921, 0x8927, 0x8946
_IFREQ_BYTES = 40
_IFF_UP, _ARPHRD_ETHER = 1, 1
_ETHTOOL_GDRVINFO, _DRVINFO_BYTES = 3, 196
_TUNSETIFF, _IFF_TAP_WITHOUT_PREFIX = 0x400454CA, 0x1002
_ETH_P_ALL = 3
_SOL_PACKET, _PACKET_ADD_MEMBERSHIP, _PACKET_MR_PROMISC, _PACKET_IGNORE_OUTGOING = 263, 1, 1, 23
_LONGEST_FRAME_BYTES = 1 << 16
_RECEIVE_BUFFER_BYTES = 1 << 22
_MOST_AT_ONCE = 64


class Interface:
    def __init__(self, name: str, descriptor: int, mtu: int) -> None:
        self.name, self._descriptor, self.mtu = name, descriptor, mtu

    def fileno(self) -> int:
        return self._descriptor

    def receive(self) -> list[bytes]:
        frames: list[bytes] = []
        with self._blaming(), suppress(BlockingIOError):
            while len(frames) < _MOST_AT_ONCE:
                frames.append(os.read(self._descriptor, _LONGEST_FRAME_BYTES))
        return frames

    def send(self, frame: bytes) -> None:
        with self._blaming():
            os.write(self._descriptor, frame.ljust(MIN_FRAME_BYTES, b"\0"))

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        """A full queue loses the frame, as a cable might."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.ENOBUFS):
                raise InputError(f"{self.name}: {error.strerror}; keep the interface up") from None


@contextmanager
def open_interface(name: str) -> Iterator[Interface]:
    """The NIC is the far end of a TAP, and on any other interface one more station of its link."""
    if sys.platform != "linux":
        raise InputError("a live port needs Linux")
    try:
        index = socket.if_nametoindex(name)
    except (OSError, ValueError):
        raise InputError(f"there is no interface {name!r}; `ip link` lists them") from None
    if struct.unpack_from("H", _ask(name, _SIOCGIFHWADDR))[0] != _ARPHRD_ETHER:
        raise InputError(f"{name} is not an Ethernet interface; name one that is, or a TAP")
    if not struct.unpack_from("H", _ask(name, _SIOCGIFFLAGS))[0] & _IFF_UP:
        raise InputError(f"{name} is down; bring it up with `ip link set {name} up`")
    is_tap = _driver(name) == b"tun"
    with ExitStack() as stack:
        try:
            descriptor = _open_tap(stack, name) if is_tap else _open_packet_socket(stack, name, index)
        except PermissionError:
            need = "you to own it and to have access to /dev/net/tun" if is_tap else "CAP_NET_RAW"
            raise InputError(
                f"no permission to use {name}, which needs {need}; or run this as root"
            ) from None
        except OSError as error:
            raise InputError(f"cannot use {name}: {error.strerror}; name one that nothing else has") from None
        os.set_blocking(descriptor, False)
        yield Interface(name, descriptor, struct.unpack_from("i", _ask(name, _SIOCGIFMTU))[0])


def _ioctl(descriptor: int, request: int, name: str, argument: bytes) -> bytes:
    from fcntl import ioctl

    return ioctl(
        descriptor, request, (struct.pack("16s", os.fsencode(name)) + argument).ljust(_IFREQ_BYTES, b"\0")
    )[16:]


def _ask(name: str, request: int, argument: bytes = b"") -> bytes:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as any_socket:
        return _ioctl(any_socket.fileno(), request, name, argument)


def _driver(name: str) -> bytes:
    info = array("B", struct.pack("I", _ETHTOOL_GDRVINFO).ljust(_DRVINFO_BYTES, b"\0"))
    with suppress(OSError):
        _ask(name, _SIOCETHTOOL, struct.pack("P", info.buffer_info()[0]))
    return info.tobytes()[4:].partition(b"\0")[0]


def _open_tap(stack: ExitStack, name: str) -> int:
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    stack.callback(os.close, descriptor)
    _ioctl(descriptor, _TUNSETIFF, name, struct.pack("H", _IFF_TAP_WITHOUT_PREFIX))
    return descriptor


def _open_packet_socket(stack: ExitStack, name: str, index: int) -> int:
    """The NIC's MAC address is not the interface's, which is therefore promiscuous while this is open."""
    packets = stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW))
    packets.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
    packets.setsockopt(_SOL_PACKET, _PACKET_IGNORE_OUTGOING, 1)
    packets.bind((name, _ETH_P_ALL))
    membership = struct.pack("iHH8x", index, _PACKET_MR_PROMISC, 0)
    packets.setsockopt(_SOL_PACKET, _PACKET_ADD_MEMBERSHIP, membership)
    return packets.fileno()
