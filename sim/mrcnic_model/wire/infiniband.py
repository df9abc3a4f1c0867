"""Every opcode that RoCEv2 takes from InfiniBand, and its headers. They are only read, to be shown."""

from struct import Struct

Header = tuple[Struct, tuple[str, ...]]

_RETH: Header = Struct(">QII"), ("va", "r_key", "dma_len")
_AETH: Header = Struct(">B3s"), ("syndrome", "aeth_msn")
_IMMDT: Header = Struct(">I"), ("imm",)
_IETH: Header = Struct(">I"), ("invalidated_r_key",)
_ATOMIC_ETH: Header = Struct(">QIQQ"), ("va", "r_key", "swap_or_add", "compare")
_ATOMIC_ACK_ETH: Header = Struct(">Q"), ("original",)
_FETH: Header = Struct(">3xB"), ("flush_flags",)
_DETH: Header = Struct(">Ix3s"), ("q_key", "src_qp")
_RDETH: Header = Struct(">x3s"), ("ee_context",)
_XRCETH: Header = Struct(">x3s"), ("xrc_srq",)

# By the low five bits of the opcode: the name, the headers, and whether a payload follows.
_OPERATIONS: dict[int, tuple[str, tuple[Header, ...], bool]] = {
    0x00: ("send_first", (), True),
    0x01: ("send_middle", (), True),
    0x02: ("send_last", (), True),
    0x03: ("send_last_imm", (_IMMDT,), True),
    0x04: ("send_only", (), True),
    0x05: ("send_only_imm", (_IMMDT,), True),
    0x06: ("write_first", (_RETH,), True),
    0x07: ("write_middle", (), True),
    0x08: ("write_last", (), True),
    0x09: ("write_last_imm", (_IMMDT,), True),
    0x0A: ("write_only", (_RETH,), True),
    0x0B: ("write_only_imm", (_RETH, _IMMDT), True),
    0x0C: ("read_request", (_RETH,), False),
    0x0D: ("read_response_first", (_AETH,), True),
    0x0E: ("read_response_middle", (), True),
    0x0F: ("read_response_last", (_AETH,), True),
    0x10: ("read_response_only", (_AETH,), True),
    0x11: ("ack", (_AETH,), False),
    0x12: ("atomic_ack", (_AETH, _ATOMIC_ACK_ETH), False),
    0x13: ("compare_swap", (_ATOMIC_ETH,), False),
    0x14: ("fetch_add", (_ATOMIC_ETH,), False),
    0x15: ("resync", (), False),
    0x16: ("send_last_invalidate", (_IETH,), True),
    0x17: ("send_only_invalidate", (_IETH,), True),
    0x1C: ("flush", (_FETH, _RETH), False),
    0x1D: ("atomic_write", (_RETH,), True),
}
_RESPONSES = range(0x0D, 0x13)
_RELIABLE = _OPERATIONS.keys() - {0x15}
# By the top three bits: the prefix of the name, the operations, and the headers of a request and a response.
_SERVICES: dict[int, tuple[str, set[int], tuple[Header, ...], tuple[Header, ...]]] = {
    0x00: ("", _RELIABLE, (), ()),
    0x20: ("uc_", set(range(0x0C)), (), ()),
    0x40: ("rd_", {*range(0x16), 0x1C}, (_RDETH, _DETH), (_RDETH,)),
    0x60: ("ud_", {0x04, 0x05}, (_DETH,), ()),
    0xA0: ("xrc_", _RELIABLE, (_XRCETH,), ()),
}
_OPCODES = {
    service | operation: (
        prefix + name,
        (response if operation in _RESPONSES else request) + own,
        has_payload,
    )
    for service, (prefix, operations, request, response) in _SERVICES.items()
    for operation, (name, own, has_payload) in _OPERATIONS.items()
    if operation in operations
}

ROCE_NAMES = {opcode: name for opcode, (name, _, _) in _OPCODES.items()} | {0x81: "cnp"}


def body_fields(opcode: int, raw: bytes, pad_count: int) -> dict[str, int | str] | None:
    """Of what stands between the BTH and the iCRC. None for another opcode, or if the length does not fit."""
    if opcode not in _OPCODES:
        return None
    _, headers, has_payload = _OPCODES[opcode]
    spare = len(raw) - sum(layout.size for layout, _ in headers)
    if len(raw) % 4 or (spare < pad_count if has_payload else spare):
        return None
    fields: dict[str, int | str] = {}
    at = 0
    for layout, names in headers:
        for name, value in zip(names, layout.unpack_from(raw, at), strict=True):
            fields[name] = int.from_bytes(value) if isinstance(value, bytes) else value
        at += layout.size
    return fields | {"payload": raw[at : len(raw) - pad_count].hex()} if has_payload else fields
