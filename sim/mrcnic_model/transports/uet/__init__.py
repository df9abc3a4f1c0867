"""Ultra Ethernet: reliable unordered delivery of writes. docs/design/uet.md has the rules."""
