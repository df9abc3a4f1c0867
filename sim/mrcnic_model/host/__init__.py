"""Registers, the send and completion rings, and memory regions."""
