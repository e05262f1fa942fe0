"""Synchronizes run directories to MLflow, and serves its UI. No other package imports MLflow."""
