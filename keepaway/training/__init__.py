"""Training: the phases, the trainer that alternates them, and a complete run."""
