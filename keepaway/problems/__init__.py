"""The definition of each environment for training and evaluation."""
