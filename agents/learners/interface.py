"""The protocol of online learners, and the registries of learners and black-box optimizers."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Protocol

from keepaway.agents.learners.online import TdHyperparameters
from keepaway.agents.learners.segment import SegmentStatistics, TrainingSegment
from keepaway.agents.policies.sparse_features import FeatureEncoder
from keepaway.envs.config import StrictModel
from keepaway.envs.interface import Environment
from keepaway.envs.jit.records import Float32Array

# The values of `pass.method` and `learner.method`, as "module:Class". Each class is a `Learner`,
# and its constructor takes the settings section and a `LinearDomain`.
LEARNERS = {
    "sarsa": "keepaway.agents.learners.td_learner:TdLearner",
    "q-learning": "keepaway.agents.learners.td_learner:TdLearner",
    "expected-sarsa": "keepaway.agents.learners.td_learner:TdLearner",
    "actor-critic": "keepaway.agents.learners.td_learner:ActorCriticLearner",
    "reinforce": "keepaway.agents.learners.td_learner:ReinforceLearner",
}
# The values of `search.method`. Each class is a `BlackBoxOptimizer`.
OPTIMIZERS = {
    "cross-entropy": "keepaway.agents.learners.search:CrossEntropy",
    "cma": "keepaway.agents.learners.cma:CovarianceAdaptation",
    "antithetic": "keepaway.agents.learners.search:Antithetic",
    "genetic": "keepaway.agents.learners.search:Genetic",
}

# Numbers and arrays by checkpoint key. The arrays are never modified in place. After a checkpoint
# is read, each number is a 0-dimensional array.
type StateDict = dict[str, Any]
type SegmentResult = tuple[Float32Array, SegmentStatistics]


class Method(Protocol):
    """What a registered class declares about the keys of its settings section."""

    # The existing hyperparameters that it reads. A run that sets another one is rejected.
    used_keys: ClassVar[tuple[str, ...]] = ()
    # The keys that it adds to the section, each with a default.
    settings_model: ClassVar[type[StrictModel]] = StrictModel


class Learner(Method, Protocol):
    """Learns one slot's weights from interaction: workers collect, and the driver updates.

    A subclass inherits the methods of a stateless learner that averages its shards' weights.
    """

    def collect_segment(
        self, fixed_policy: Any, weights: Float32Array, segment: TrainingSegment
    ) -> SegmentResult:
        """Run one shard, and return a vector to average, such as new weights or a gradient.

        It runs on a worker, and must modify neither its arguments nor `self`. A warm-up call has
        a `segment.step_count` of 0. `fixed_policy` supplies the other slots.
        """

    def update(self, weights: Float32Array, mean_output: Float32Array) -> Float32Array:
        """Return the next weights, given the mean of the vectors from `collect_segment`."""
        return mean_output

    def state_dict(self) -> StateDict:
        """Return all state that `update` changes."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the result of `state_dict`. `state` may have other keys too."""
        return


class LinearDomain(Protocol):
    """A decision problem whose policy is linear in sparse features. It is sent to workers."""

    @property
    def weight_shape(self) -> tuple[int, int, int]:
        """[table, action, tile], with one table for the team or one for each agent."""

    @property
    def steps_per_unit(self) -> int:
        """The steps in one unit of the budget, which is the unit of durations in settings."""

    def open_environment(
        self, fixed_policy: Any
    ) -> AbstractContextManager[tuple[Environment, FeatureEncoder]]:
        """Create an environment and its encoder, for a kernel to use within the context."""

    def train_td_segment(
        self,
        fixed_policy: Any,
        weights: Float32Array,
        segment: TrainingSegment,
        hyperparameters: TdHyperparameters,
    ) -> SegmentResult:
        """Run the fused loop of `online.py`, as compiled for this environment."""
