"""Policies and learners for the tabular environments."""
