"""Persistent formats: policy files, checkpoints, episode logs and output directories."""
