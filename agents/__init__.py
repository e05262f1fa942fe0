"""Policies, learners and the rollouts that run them."""
