"""`mrcnic live`: a simulated NIC on a Linux interface."""
