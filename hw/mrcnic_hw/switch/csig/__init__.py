"""CSIG: a frame's tag comes off at the input, waits with its descriptor, and is written at the output."""
