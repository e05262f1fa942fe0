"""Drivers that run policies in the simulator."""
