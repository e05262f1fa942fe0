"""The Keepaway simulator. Units: meters, cycles of 0.1 s, and degrees."""
