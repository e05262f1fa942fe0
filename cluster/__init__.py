"""Runs jobs in this process or on Ray. It has no dependency on soccer or learning."""
