"""Checkers that give the golden model the inputs that the RTL took, and compare what both did."""
