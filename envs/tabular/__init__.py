"""Tabular environments, small enough to solve exactly, for comparing learners."""
