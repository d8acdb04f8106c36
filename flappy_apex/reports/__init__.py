"""Charts of runs and sweeps."""
