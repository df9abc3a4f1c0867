"""`mrcnic serve`: a simulated fabric whose hosts are devices for real programs."""
