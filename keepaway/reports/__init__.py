"""Tables and figures that compare the learning curves and final scores of runs."""
