"""Reading, writing and decoding captures."""
