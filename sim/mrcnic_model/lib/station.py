"""The registers that every frame needs, in the form in which it needs them."""

from .fields import Bank


class Station:
    """Made anew once software has written any register."""

    def __init__(self, registers: Bank, *, has_vlan: bool) -> None:
        address, control, dscp, vlan = registers.address, registers.control, registers.dscp, registers.vlan
        self.mac = address.mac.to_bytes(6)
        self.ipv4, self.ipv6 = address.ipv4.to_bytes(4), address.ipv6.to_bytes(16)
        self.hop_limit, self.udp_port = control.hop_limit, control.udp_port
        self.tag = vlan.priority << 13 | vlan.id if vlan.enabled and has_vlan else None
        """The control bits of the NIC's VLAN tag, if it is on a VLAN."""
        self.trimmable_dscp, self.no_trim_dscp = dscp.trimmable, dscp.no_trim
        self.retransmit_dscp, self.control_dscp = dscp.retransmit, dscp.control
        self.trimmed_dscp, self.trimmed_last_hop_dscp = dscp.trimmed, dscp.trimmed_last_hop
        self.backlog_bytes = registers.backlog.bytes
        self.sends_pauses = bool(registers.pfc.sent)

    def data_dscp(self, *, resent: bool, trimmable: bool) -> int:
        return self.retransmit_dscp if resent else self.trimmable_dscp if trimmable else self.no_trim_dscp
