"""The Pass decision as a domain for the online learners."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from keepaway.agents.learners import online
from keepaway.agents.learners.segment import SegmentStatistics, TrainingSegment
from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.policies.tiles import PassTable, TileEncoder, compile_features
from keepaway.agents.user_code.functions import UserFunction, translate_user_errors
from keepaway.envs.jit.callbacks import NO_CALLBACK
from keepaway.envs.jit.decorators import kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.decisions import PolicyWorkspace
from keepaway.envs.soccer.pass_environment import PassEnvironment
from keepaway.envs.soccer.server.world import CYCLES_PER_SECOND
from keepaway.envs.soccer.state import create_game


class PassDomain(NamedTuple):
    """A `LinearDomain` whose fixed policy is a profile, of which the Pass slot is unused."""

    task: TaskConfig
    table: PassTable  # gives the features and the shape; its weights are unused
    reward: UserFunction | None = None
    steps_per_unit: int = 3600 * CYCLES_PER_SECOND

    @property
    def weight_shape(self) -> tuple[int, int, int]:
        table_count, action_count, feature_count, cell_count = self.table.weights.shape
        return table_count, action_count, feature_count * cell_count

    @contextlib.contextmanager
    def open_environment(
        self, profile: PolicyProfile
    ) -> Iterator[tuple[PassEnvironment, TileEncoder]]:
        task, table, reward, _ = self
        profile = profile.with_policy("pass", "hand")  # so that its table is not compiled
        environment = PassEnvironment(
            create_game(task),
            profile.compiled,
            PolicyWorkspace.zeros(),
            compile_features(table.features),
            reward.address if reward else NO_CALLBACK,
        )
        functions = filter(None, [*profile.user_functions, table.get_user_function(), reward])
        with translate_user_errors(*functions):
            yield environment, TileEncoder(table.cells_per_unit.copy(), table.weights.shape[-1])

    def train_td_segment(
        self,
        profile: PolicyProfile,
        weights: Float32Array,
        segment: TrainingSegment,
        hyperparameters: online.TdHyperparameters,
    ) -> tuple[Float32Array, SegmentStatistics]:
        inputs = self.weight_shape, weights, hyperparameters, segment
        with self.open_environment(profile) as (environment, encoder):
            return online.train_segment(_run_loop, environment, encoder, *inputs)


@kernel
def _run_loop(
    environment: PassEnvironment,
    encoder: TileEncoder,
    hyperparameters: online.TdHyperparameters,
    segment: TrainingSegment,
    state: online.LearnerState,
) -> tuple[float, int, int]:
    """Specialize `run_learning_loop` for Pass, so that Numba can cache it."""
    return online.run_learning_loop(environment, encoder, hyperparameters, segment, state)
