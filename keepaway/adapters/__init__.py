"""The Gymnasium and PettingZoo environments. See `docs/environments.md`."""
