"""Player behavior: prediction, skills and roles."""
