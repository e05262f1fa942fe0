"""Black-box optimizers with an ask/tell interface over a flat vector. Callers estimate fitness."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.learners.interface import Method, StateDict
from keepaway.envs.jit.records import Float32Array


class OptimizerConfig(NamedTuple):
    """`initial_std` and `added_variance` are in units of each weight's `parameter_scale`."""

    population_size: int
    elite_count: int
    initial_std: float
    added_variance: float
    half_life_generations: float = 0.0  # of `added_variance`; 0 disables the decay
    settings: Any = None  # the `search` section, with the keys of any `settings_model`


class BlackBoxOptimizer(Method):
    """Maximizes fitness. The result is `mean`, since the best candidate's fitness is biased up."""

    max_generation_size: ClassVar[int] = 250_000_000  # population size × weight count: 1 GB
    min_population_size: ClassVar[int] = 2
    min_weight_count: ClassVar[int] = 1

    def __init__(
        self,
        initial_weights: Float32Array,
        parameter_scale: Float32Array,
        config: OptimizerConfig,
        rng_key: int,
    ) -> None:
        self.config = config
        self.parameter_scale = parameter_scale
        self.generation = 0
        self.mean = initial_weights
        self.std = parameter_scale * config.initial_std
        self._rng_key = rng_key

    @property
    def elite_count(self) -> int:
        """The number of top-ranked candidates that have a positive weight in the update."""
        has_elites = "elites" in self.used_keys
        return self.config.elite_count if has_elites else self.config.population_size // 2

    @abstractmethod
    def ask(self) -> Float32Array:
        """Return the candidates, of shape [candidate, weight]. They are the same until `tell`."""

    def tell(self, candidates: Float32Array, fitness: NDArray[np.float64]) -> None:
        if not np.isfinite(fitness).all():
            raise FloatingPointError(f"fitness is not finite in generation {self.generation}")
        self._update_distribution(candidates, np.argsort(-fitness, kind="stable"))
        self.generation += 1

    def state_dict(self) -> StateDict:
        return {"generation": self.generation, "mean": self.mean, "std": self.std}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.generation = int(state["generation"])
        self.mean = state["mean"]
        self.std = state["std"]

    @abstractmethod
    def _update_distribution(self, candidates: Float32Array, ranking: NDArray[np.intp]) -> None:
        """`ranking` indexes `candidates`, best first. Replace arrays; never modify one in place."""

    def _compute_added_variance(self) -> Float32Array:
        """Return the variance, which decays: near an optimum a random step lowers fitness."""
        half_life = self.config.half_life_generations
        decay = half_life / (half_life + self.generation) if half_life else 1.0
        return self.parameter_scale**2 * (self.config.added_variance * decay)

    def _create_rng(self) -> np.random.Generator:
        """Return a generator that depends only on the RNG key and the generation."""
        return np.random.default_rng([self._rng_key, self.generation])

    def _scale_noise(self, noise: Float32Array) -> Float32Array:
        """Convert standard normal rows to candidates in place: a generation may take 1 GB."""
        noise *= self.std
        noise += self.mean
        return noise


class CrossEntropy(BlackBoxOptimizer):
    """An independent Gaussian for each weight, refitted to the elites.

    The added variance prevents premature convergence under noise (Szita and Lőrincz, 2006).
    """

    used_keys = "elites", "added_variance", "variance_halving"

    def ask(self) -> Float32Array:
        shape = self.config.population_size, len(self.mean)
        return self._scale_noise(self._create_rng().standard_normal(shape, np.float32))

    def _update_distribution(self, candidates: Float32Array, ranking: NDArray[np.intp]) -> None:
        elites = candidates[ranking[: self.elite_count]]
        self.mean = elites.mean(axis=0)
        self.std = np.sqrt(elites.var(axis=0) + self._compute_added_variance())


class Antithetic(BlackBoxOptimizer):
    """An evolution strategy with mirrored sampling, which steps along the rank-weighted sum.

    It estimates no covariance, so it scales to many weights (Salimans and others, 2017).
    """

    used_keys = "added_variance", "variance_halving"
    _STEP_SIZE = 2.0  # moves the mean about as far as to the mean of the best quarter
    _VARIANCE_DECAY = 0.8  # per generation, before variance is added

    def ask(self) -> Float32Array:
        noise = np.empty((self.config.population_size, len(self.mean)), np.float32)
        sampled, mirrored = np.split(noise, [(len(noise) + 1) // 2])
        self._create_rng().standard_normal(dtype=np.float32, out=sampled)
        np.negative(sampled[: len(mirrored)], out=mirrored)
        return self._scale_noise(noise)

    def _update_distribution(self, candidates: Float32Array, ranking: NDArray[np.intp]) -> None:
        utilities = np.linspace(1, -1, len(ranking), dtype=np.float32)
        direction = np.zeros_like(self.mean)
        for utility, index in zip(utilities, ranking, strict=True):
            direction += utility * (candidates[index] - self.mean)
        self.mean = self.mean + self._STEP_SIZE * (direction / np.float32(len(ranking)))
        self.std = np.sqrt(self._VARIANCE_DECAY * self.std**2 + self._compute_added_variance())


class Genetic(BlackBoxOptimizer):
    """Uniform crossover of two elites, followed by Gaussian mutation."""

    used_keys = CrossEntropy.used_keys

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._parents = self.mean[None]

    def ask(self) -> Float32Array:
        rng = self._create_rng()
        parent_indices = rng.integers(len(self._parents), size=(2, self.config.population_size))
        children: Float32Array = self._parents[parent_indices[1]]
        # Row by row, so that no temporary array has the size of the generation.
        for child, parent_index in zip(children, parent_indices[0], strict=True):
            np.copyto(child, self._parents[parent_index], where=rng.random(len(child)) < 0.5)
        for child in children:
            child += self.std * rng.standard_normal(len(child), np.float32)
        return children

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"_parents": self._parents}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._parents = state["_parents"]

    def _update_distribution(self, candidates: Float32Array, ranking: NDArray[np.intp]) -> None:
        self._parents = candidates[ranking[: self.elite_count]]
        self.mean = self._parents.mean(axis=0)
        self.std = np.sqrt(self._compute_added_variance())
