"""Random search around the best candidate: an example of a `BlackBoxOptimizer`."""

import numpy as np

from keepaway.agents.learners.search import BlackBoxOptimizer


class RandomSearch(BlackBoxOptimizer):
    def ask(self):
        shape = self.config.population_size, len(self.mean)
        return self._scale_noise(self._create_rng().standard_normal(shape, np.float32))

    def _update_distribution(self, candidates, ranking):
        self.mean = candidates[ranking[0]].copy()
