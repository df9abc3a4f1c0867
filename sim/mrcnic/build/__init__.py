"""Verilog, bitstreams, synthesis reports and the C library."""
