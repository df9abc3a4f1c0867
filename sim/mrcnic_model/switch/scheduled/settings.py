"""The registers as a switch's edges see them."""

from dataclasses import dataclass, field

NUMBERS = 1 << 16
"""Those of requests and slots wrap here."""


@dataclass
class EdgeSettings:
    own_rows: list[int] = field(default_factory=list)
    rows: int = 0
    dscp: int = 0
    control_dscp: int = 0
    source_mac: int = 0
    patience_visits: int = 0
    visit_cycles: int = 0
    timeout_cycles: int = 0

    def configure(self, name: str, fields: dict[str, int], routes: int) -> None:
        """From any register of the switch."""
        if name == "scheduled":
            vars(self).update(fields)
        elif name == "edge_rows":
            self.own_rows = list(fields.values())
        elif name == "route_rows":
            self.rows = min(fields["rows"], routes)
        elif name == "dscp":
            self.control_dscp = fields["control"]
        elif name == "pfc":
            self.source_mac = fields["source_mac"]
