"""Ways to a NIC other than a scenario: programs, operators, live interfaces and captures."""
