"""The rcssserver model: the true state, its physics, and the referee."""
