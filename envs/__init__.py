"""Environments, and the interface through which learners use them."""
