"""The settings models, and their loading from recipes and overrides."""
