"""`mrcnic ctl`: the operator's view of one NIC, served or on a board."""
