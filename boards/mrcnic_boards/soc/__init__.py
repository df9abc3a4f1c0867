"""A NIC beside a CPU and DRAM. What imports LiteX needs the extra `soc`."""
