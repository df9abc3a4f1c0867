"""The contexts that this NIC opens."""
