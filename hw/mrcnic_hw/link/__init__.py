"""Between a lane and its ports: VLAN tags, and the pass-through port of a host's own stack."""
