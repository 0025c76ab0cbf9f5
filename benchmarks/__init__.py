"""Measurements, run by hand: `make benchmark` and `make faults`."""
