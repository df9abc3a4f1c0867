"""Between a lane and its ports: VLAN tags, the pass-through port, PFC, retry, and the way out to a MAC."""
