"""CMA-ES. Every use of the private attributes of the `cmaes` library is in this module."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.learners.interface import StateDict
from keepaway.agents.learners.search import BlackBoxOptimizer
from keepaway.envs.jit.records import Float32Array

MAX_FULL_COVARIANCE_WEIGHTS = 500  # the time of an update is cubic in this
_EPSILON = 1e-8
_MAX_SIGMA = 1e32
_CHECKPOINT_KEYS = {  # by field of `CmaState`
    "center": "_centre",
    "sigma": "_sigma",
    "covariance": "_covariance",
    "sigma_path": "_sigma_path",
    "covariance_path": "_covariance_path",
}


class CmaState(NamedTuple):
    """The search distribution, in units of `parameter_scale`."""

    center: NDArray[np.float64]  # [weight]
    sigma: NDArray[np.float64]  # a scalar
    covariance: NDArray[np.float64]  # [weight, weight], or [weight] if it is diagonal
    sigma_path: NDArray[np.float64]  # [weight]
    covariance_path: NDArray[np.float64]  # [weight]


class CovarianceAdaptation(BlackBoxOptimizer):
    """CMA-ES (Hansen, 2016); with many weights, its diagonal form (Ros and Hansen, 2008)."""

    max_generation_size = 50_000_000  # `cmaes` holds about five copies in double precision
    min_population_size = 4
    min_weight_count = 2

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        size = len(self.mean)
        self._state = CmaState(
            center=(self.mean / self.parameter_scale).astype(float),
            sigma=np.array(self.config.initial_std),
            covariance=np.eye(size) if size <= MAX_FULL_COVARIANCE_WEIGHTS else np.ones(size),
            sigma_path=np.zeros(size),
            covariance_path=np.zeros(size),
        )

    def ask(self) -> Float32Array:
        seed = int(self._create_rng().integers(2**32))
        optimizer = _create_optimizer(self._state, self.config.population_size, seed)
        candidates = np.empty((self.config.population_size, len(self.mean)))
        for candidate in candidates:
            candidate[:] = optimizer.ask()
        candidates *= self.parameter_scale
        return candidates.astype(np.float32)

    def state_dict(self) -> StateDict:
        arrays = {key: getattr(self._state, field) for field, key in _CHECKPOINT_KEYS.items()}
        return {"generation": self.generation, "mean": self.mean, **arrays}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.generation = int(state["generation"])
        self.mean = state["mean"]
        self._state = CmaState(**{field: state[key] for field, key in _CHECKPOINT_KEYS.items()})

    def _update_distribution(self, candidates: Float32Array, ranking: NDArray[np.intp]) -> None:
        ranked = np.divide(candidates[ranking], self.parameter_scale, dtype=np.float64)
        optimizer = _create_optimizer(self._state, len(ranked), seed=0)
        if self._state.covariance.ndim == 2:
            self._state = _update_full_state(optimizer, self._state, self.generation, ranked)
        else:
            optimizer._g = self.generation
            optimizer.tell([(candidate, rank) for rank, candidate in enumerate(ranked)])
            sigma = np.array(optimizer._sigma)
            paths = optimizer._p_sigma, optimizer._pc
            self._state = CmaState(optimizer.mean, sigma, optimizer._C, *paths)
        self.mean = (self._state.center * self.parameter_scale).astype(np.float32)


def _create_optimizer(state: CmaState, population_size: int, seed: int) -> Any:
    from cmaes import CMA, SepCMA  # the import takes a second

    optimizer_class = CMA if state.covariance.ndim == 2 else SepCMA
    optimizer = optimizer_class(
        state.center.copy(), float(state.sigma), seed=seed, population_size=population_size
    )
    optimizer._C = state.covariance.copy()
    optimizer._p_sigma = state.sigma_path
    optimizer._pc = state.covariance_path
    return optimizer


def _update_full_state(
    optimizer: Any, state: CmaState, generation: int, ranked: NDArray[np.float64]
) -> CmaState:
    """Apply equations 41 to 47 of Hansen (2016), with the constants of `optimizer`.

    `generation` counts from 0, and `ranked` has the best row first. `CMA.tell` gives the same
    result, but allocates 16 × population × weights² bytes for the rank-μ term, which is one matrix
    product here.
    """
    dimension = len(state.center)
    rank_weights = optimizer._weights  # negative for the worse half
    axes, axis_lengths = optimizer._eigen_decomposition()
    whitening = (axes / axis_lengths) @ axes.T  # covariance to the power −1/2
    steps = (ranked - state.center) / state.sigma
    mean_step = np.maximum(rank_weights, 0) @ steps

    def advance_path(path: Any, rate: float, step: Any) -> Any:
        return (1 - rate) * path + math.sqrt(rate * (2 - rate) * optimizer._mu_eff) * step

    sigma_rate = optimizer._c_sigma
    path_rate = optimizer._cc
    sigma_path = advance_path(state.sigma_path, sigma_rate, whitening @ mean_step)
    length_ratio = np.linalg.norm(sigma_path) / optimizer._chi_n
    sigma = state.sigma * np.exp(sigma_rate / optimizer._d_sigma * (length_ratio - 1))

    # While sigma grows fast, the covariance path only decays (h_σ = 0).
    startup_factor = math.sqrt(1 - (1 - sigma_rate) ** (2 * (generation + 2)))
    is_stalled = length_ratio / startup_factor >= 1.4 + 2 / (dimension + 1)
    path_step = np.zeros(dimension) if is_stalled else mean_step
    covariance_path = advance_path(state.covariance_path, path_rate, path_step)
    lost_variance = path_rate * (2 - path_rate) if is_stalled else 0.0

    squared_lengths = np.square(steps @ whitening).sum(axis=1)
    step_weights = np.where(
        rank_weights < 0, rank_weights * dimension / (squared_lengths + _EPSILON), rank_weights
    )
    decay = optimizer._c1 * (1 - lost_variance) + optimizer._cmu * rank_weights.sum()
    covariance = (
        (1 - decay) * optimizer._C
        + optimizer._c1 * np.outer(covariance_path, covariance_path)
        + optimizer._cmu * (steps.T * step_weights) @ steps
    )
    center = state.center + state.sigma * mean_step
    sigma = np.array(min(sigma, _MAX_SIGMA))
    return CmaState(center, sigma, covariance, sigma_path, covariance_path)
