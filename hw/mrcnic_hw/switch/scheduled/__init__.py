"""A scheduled fabric: an edge at each host's port queues, asks, grants, and restores the order."""
