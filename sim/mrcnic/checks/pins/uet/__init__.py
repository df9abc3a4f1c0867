"""The rules of Ultra Ethernet's reliable unordered delivery, as far as open sources give them."""
