"""An external optimizer, a simple evolution strategy, applied to the GetOpen network.

python examples/outside_optimiser.py
"""

import numpy as np

import keepaway


def optimise(generations=40, population=64, workers=None):
    rng = np.random.default_rng(0)
    with keepaway.Evaluator(pass_policy="hand", workers=workers) as evaluator:
        mean = evaluator.initial
        for generation in range(generations):
            std = 0.95**generation * evaluator.spread
            candidates = mean + std * rng.standard_normal((population, evaluator.size))
            scores = evaluator(candidates, episodes=20)
            mean = candidates[np.argsort(-scores)[: population // 8]].mean(axis=0)
            print(f"generation {generation}: {scores.mean():.1f} s")
        evaluator.save(mean, "optimised.npz")
        return evaluator.test(mean)


if __name__ == "__main__":
    print(optimise())
