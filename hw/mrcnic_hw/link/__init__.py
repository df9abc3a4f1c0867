"""Between a lane and its ports: VLAN tags, pass-through, PFC, retry, credits, and the way out."""
