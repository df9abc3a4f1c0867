"""What the responders of transports that spray do alike: the window, its holes and the SACKs."""
