"""What runs on this machine, and whether it gives the right results. It needs no torch."""
