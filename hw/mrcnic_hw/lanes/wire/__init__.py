"""Frames as bytes: their headers, and the blocks that build and parse them."""
