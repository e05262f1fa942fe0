"""Online learning rules and black-box optimizers, independent of any environment."""
