"""Player perception: the visual sensor, teammate communication, and beliefs."""
