"""Ultra Ethernet: reliable unordered writes, through contexts that open in band."""
