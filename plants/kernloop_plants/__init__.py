"""Simulated plants, and the process that runs one against a daemon."""
