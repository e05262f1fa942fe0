"""Studies: training runs over a grid of settings and seeds, on one worker pool."""
