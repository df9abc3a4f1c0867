"""What lies between a lane and its port."""
