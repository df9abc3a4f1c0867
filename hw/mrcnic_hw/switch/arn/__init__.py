"""Routing notifications: a switch tells its neighbours of the hosts that it cannot reach."""
