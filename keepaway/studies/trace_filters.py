"""Measures the bias and variance of GPOMDP trace filters when the reward delay is known."""

from pathlib import Path

import numpy as np

from keepaway.agents.tabular import gpomdp
from keepaway.agents.tabular.controller import FiniteStateController, run_rollout
from keepaway.agents.tabular.gpomdp import TraceFilter
from keepaway.envs.rng import KeyPurpose, derive_key, sample_uniform_array
from keepaway.envs.tabular.mazes import build_load_unload
from keepaway.envs.tabular.pomdp import TabularEnvironment
from keepaway.storage.directories import write_csv

DELAY_STEPS = 20
ROLLOUT_COUNT = 400
ROLLOUT_STEPS = 50_000
_DELAY_TAPS = (0.0,) * DELAY_STEPS
FILTERS = {
    "discount 0.8": TraceFilter((1.0,), (0.8,)),
    "discount 0.95": TraceFilter((1.0,), (0.95,)),
    "discount 0.99": TraceFilter((1.0,), (0.99,)),
    "FIR: the delay, then 10 equal taps": TraceFilter((*_DELAY_TAPS, *(1.0,) * 10), ()),
    "IIR: the delay, then discount 0.9": TraceFilter((*_DELAY_TAPS, 1.0), (0.9,)),
}
_COLUMNS = ("trace", "bias_degrees", "variance")


def write_trace_filters(directory: Path) -> str:
    """Write `trace-filters.csv`, and return a text summary.

    Every filter is applied to the same rollouts of one random controller on Load-Unload. Bias is
    the angle between the mean estimate and the exact gradient. Variance is that of one estimate,
    summed over the weights and divided by the squared norm of the mean estimate.
    """
    pomdp = build_load_unload()
    environment = TabularEnvironment.from_pomdp(pomdp, DELAY_STEPS)
    rng_key = derive_key(0, KeyPurpose.TEST)
    controller = FiniteStateController.sample_topology(
        pomdp, state_count=4, link_count=2, rng_key=rng_key
    )
    weights = (2 * sample_uniform_array(rng_key, 1, controller.weight_count) - 1).astype(np.float32)
    exact_gradient = gpomdp.compute_exact_gradient(pomdp, controller, weights)
    estimates = np.empty((ROLLOUT_COUNT, len(FILTERS), len(weights)))
    for index in range(ROLLOUT_COUNT):
        rollout = run_rollout(environment, controller, weights, rng_key, index, ROLLOUT_STEPS)
        estimates[index] = [
            gpomdp.estimate_gradient_sum(controller, weights, rollout, trace_filter)
            for trace_filter in FILTERS.values()
        ]
    means = estimates.mean(axis=0)
    norms = np.linalg.norm(means, axis=1)
    biases = np.degrees(np.arccos(means @ exact_gradient / norms / np.linalg.norm(exact_gradient)))
    variances = estimates.var(axis=0, ddof=1).sum(axis=1) / norms**2
    rows = list(zip(FILTERS, biases.tolist(), variances.tolist(), strict=True))
    write_csv(directory / "trace-filters.csv", [_COLUMNS, *rows])
    lines = ["  {:<36}bias {:5.1f}°, variance {:.3g}".format(*row) for row in rows]
    return "\n".join([f"Gradient estimates with rewards delayed by {DELAY_STEPS} steps:", *lines])
