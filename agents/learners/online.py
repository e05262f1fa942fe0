"""Online learning of linear weights, in any `Environment`.

Every method computes a TD error and applies it along the same eligibility traces. The methods
differ in action selection, in the bootstrap value, and in which traces they increment (Sutton and
Barto, 2018, chapters 12 and 13).

A table's transition runs from one of its decisions to its next, across any decisions of other
tables. A shared table makes every decision; a per-agent table makes only that agent's.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.learners import action_selection, returns
from keepaway.agents.learners.segment import SegmentStatistics, TrainingSegment
from keepaway.agents.learners.traces import Traces, apply_td_error, increment_traces
from keepaway.agents.policies.sparse_features import (
    MAX_ROWS,
    ActiveTiles,
    FeatureEncoder,
    sum_active_weights,
    update_active_weights,
)
from keepaway.envs.interface import Environment
from keepaway.envs.jit.decorators import inline_kernel, ir_inline_kernel, kernel
from keepaway.envs.jit.records import Array, Float32Array, Record
from keepaway.envs.jit.simd import SIMD_WIDTH
from keepaway.envs.rng import RngState, RngStream, sample_index, sample_uniform, seed_rng


class TdMethod(IntEnum):
    SARSA = 0
    Q_LEARNING = 1
    EXPECTED_SARSA = 2
    ACTOR_CRITIC = 3
    REINFORCE = 4


class TraceKind(IntEnum):
    REPLACING = 0
    ACCUMULATING = 1
    TRUE_ONLINE = 2


# The names used in settings, indexed by enumeration value.
METHODS = tuple(method.name.lower().replace("_", "-") for method in sorted(TdMethod))
TRACE_KINDS = tuple(kind.name.lower().replace("_", "-") for kind in sorted(TraceKind))
_NO_ACTION = -1


class TdHyperparameters(NamedTuple):
    step_size: float  # For values; divided by the number of active tiles.
    epsilon: float
    trace_decay: float  # λ, per decision.
    discount: float = 1.0  # γ, per environment step.
    method: int = TdMethod.SARSA
    trace_kind: int = TraceKind.REPLACING  # Policy-gradient methods always use accumulating traces.
    actor_step_size: float = 0.0  # For action preferences.
    half_life_steps: float = 0.0  # See `apply_decay`.

    @property
    def has_critic(self) -> bool:
        """Whether the action weights are preferences, followed by weights for the state value."""
        return self.method in (TdMethod.ACTOR_CRITIC, TdMethod.REINFORCE)

    def apply_decay(self, elapsed_steps: int) -> Self:
        """Return a copy with `step_size`, `actor_step_size` and `epsilon` decayed.

        Each is multiplied by `half_life_steps / (half_life_steps + elapsed_steps)`. A
        `half_life_steps` of 0 disables the decay. A large initial ε keeps an action explored while
        its value is underestimated.
        """
        half_life = self.half_life_steps
        factor = half_life / (half_life + elapsed_steps) if half_life else 1.0
        return self._replace(
            step_size=self.step_size * factor,
            actor_step_size=self.actor_step_size * factor,
            epsilon=self.epsilon * factor,
        )


class PendingTransition(Record):
    """A table's latest decision, which is updated at its next decision or at the episode's end."""

    action: int
    value: float  # Of `action`, at the time of selection.
    reward: float  # Discounted sum since the decision.
    discount: float  # Accumulated since the decision; multiplies the bootstrap value.
    buffer_index: int  # This decision's entry in `states`; the other holds the next state.
    states: Annotated[Array[ActiveTiles], 2]


class LearnerState(NamedTuple):
    """The preallocated buffers of `run_learning_loop`."""

    weights: Float32Array  # [table, weight]: `stride` for each action, then for any critic.
    # An alias of `weights`, except that REINFORCE accumulates separately until the episode ends.
    weight_updates: Float32Array
    stride: int  # The tile count, rounded up to a multiple of SIMD_WIDTH.
    has_critic: bool
    traces: Traces
    transitions: Array[PendingTransition]  # [table]
    features: Float32Array
    scores: NDArray[np.float64]  # [action]: values, or probabilities if `has_critic`.
    rng: RngState


def train_segment(
    learning_loop: Callable[..., tuple[float, int, int]],
    environment: Environment,
    encoder: FeatureEncoder,
    shape: tuple[int, int, int],
    weights: Float32Array,
    hyperparameters: TdHyperparameters,
    segment: TrainingSegment,
) -> tuple[Float32Array, SegmentStatistics]:
    """Train a copy of `weights` for one segment, and return it with the segment's statistics.

    `weights` is flat: the action weights, of `shape` [table, action, tile], then any critic's.
    `learning_loop` is `run_learning_loop`, or a cached kernel that calls it for one environment.
    """
    table_count, action_count, tile_count = shape
    stride = -(-tile_count // SIMD_WIDTH) * SIMD_WIDTH
    critic_offset = table_count * action_count * tile_count
    padded = np.zeros((table_count, action_count + hyperparameters.has_critic, stride), np.float32)
    views = padded[:, :action_count, :tile_count], padded[:, action_count:, :tile_count]
    for view, values in zip(views, (weights[:critic_offset], weights[critic_offset:]), strict=True):
        view[:] = values.reshape(view.shape)
    tables = padded.reshape(table_count, -1)
    is_reinforce = hyperparameters.method == TdMethod.REINFORCE
    decayed = hyperparameters.apply_decay(segment.elapsed_steps)
    # Plain integers give the loop one signature, and Numba dispatches on them faster than on enums.
    fields = (int(field) if isinstance(field, IntEnum) else field for field in decayed)
    decayed = TdHyperparameters._make(fields)
    learner = LearnerState(
        weights=tables,
        weight_updates=np.zeros_like(tables) if is_reinforce else tables,
        stride=stride,
        has_critic=hyperparameters.has_critic,
        traces=Traces.zeros(*tables.shape),
        transitions=np.zeros(table_count, PendingTransition.dtype),
        features=np.zeros(MAX_ROWS, np.float32),
        scores=np.zeros(action_count),
        rng=RngState.zeros(),
    )
    statistics = SegmentStatistics(*learning_loop(environment, encoder, decayed, segment, learner))
    return np.concatenate(views, axis=None), statistics


@ir_inline_kernel
def run_learning_loop(
    environment: Environment,
    encoder: FeatureEncoder,
    hyperparameters: TdHyperparameters,
    segment: TrainingSegment,
    learner: LearnerState,
) -> tuple[float, int, int]:
    """Run and learn from the segment's episodes, updating `learner` in place.

    Returns the fields of `SegmentStatistics` as a plain tuple, because Numba crashes if Ctrl-C is
    pending while it boxes a named tuple.
    """
    total_reward = 0.0
    episode_count = terminated_count = 0
    remaining_steps = segment.step_count
    table_count = len(learner.weights)
    while remaining_steps > 0:
        seed_rng(learner.rng, segment.rng_key, episode_count, RngStream.LEARNER)
        for table_index in range(table_count):
            learner.transitions[table_index].action = _NO_ACTION
        max_steps = min(segment.max_episode_steps, remaining_steps)
        step = environment.reset(segment.rng_key, episode_count, max_steps, learner.features)
        while True:
            total_reward += step.reward
            remaining_steps -= step.duration
            _accumulate_reward(learner, step.reward, step.duration, hyperparameters.discount)
            is_done = step.terminated or step.truncated
            action = _NO_ACTION
            # The acting agent's table is updated; at the end of an episode, every table is.
            first_table = 0 if is_done or table_count == 1 else step.agent
            for table_index in range(first_table, table_count if is_done else first_table + 1):
                transition = learner.transitions[table_index]
                next_state = transition.states[1 - transition.buffer_index]
                encoder.write_active_tiles(learner.features, next_state)
                action = _select_and_update(
                    learner,
                    table_index,
                    encoder.patterns,
                    hyperparameters,
                    is_done,
                    step.terminated,
                )
            if is_done:
                break
            step = environment.step(action, learner.features)
        episode_count += 1
        terminated_count += step.terminated
    return total_reward, episode_count, terminated_count


@inline_kernel
def _accumulate_reward(
    learner: LearnerState, reward: float, duration: int, discount: float
) -> None:
    for table_index in range(len(learner.weights)):
        transition = learner.transitions[table_index]
        transition.reward += transition.discount * reward
        if discount != 1.0:
            transition.discount *= discount ** float(duration)


@inline_kernel
def _select_and_update(
    learner: LearnerState,
    table_index: int,
    patterns: Float32Array,
    hyperparameters: TdHyperparameters,
    is_done: bool,
    terminated: bool,
) -> int:
    """Select an action in the table's next state, and learn from its pending transition."""
    transition = learner.transitions[table_index]
    weights = learner.weights[table_index]
    scores = learner.scores
    state = transition.states[1 - transition.buffer_index]
    is_reinforce = hyperparameters.method == TdMethod.REINFORCE
    for action in range(len(scores)):
        scores[action] = sum_active_weights(weights[action * learner.stride :], state, patterns)
    if learner.has_critic:
        action_selection.softmax(scores)
        action = action_selection.sample_categorical(scores, learner.rng)
        next_value = sum_active_weights(weights[len(scores) * learner.stride :], state, patterns)
        decay = 1.0 if is_reinforce else hyperparameters.trace_decay
    else:
        action, next_value, decay = _select_epsilon_greedy(scores, hyperparameters, learner.rng)
    if transition.action != _NO_ACTION:
        bootstrap_value = 0.0 if terminated else next_value
        decay = 0.0 if is_done else decay
        _update_weights(learner, table_index, patterns, hyperparameters, bootstrap_value, decay)
    if not is_done:
        transition.action = action
        transition.buffer_index = 1 - transition.buffer_index
        transition.value = scores[action]
        transition.reward = 0.0
        transition.discount = 1.0
        _update_traces(learner, table_index, patterns, hyperparameters)
    elif is_reinforce:
        _apply_weight_updates(weights, learner.weight_updates[table_index])
    return action


@inline_kernel
def _select_epsilon_greedy(
    values: NDArray[np.float64], hyperparameters: TdHyperparameters, rng: RngState
) -> tuple[int, float, float]:
    """Return an ε-greedy action, the method's bootstrap value, and λ for this decision."""
    epsilon = hyperparameters.epsilon
    decay = hyperparameters.trace_decay
    action = greedy_action = action_selection.select_greedy_action(values, rng)
    if sample_uniform(rng, 0.0, 1.0) < epsilon:
        action = sample_index(rng, len(values))
    if hyperparameters.method == TdMethod.Q_LEARNING:
        # Watkins's Q(λ) cuts the traces at a non-greedy action, since later errors are off-policy.
        max_value = returns.compute_q_learning_bootstrap(values, greedy_action)
        return action, max_value, decay if values[action] == max_value else 0.0
    if hyperparameters.method == TdMethod.EXPECTED_SARSA:
        mean_value = returns.compute_expected_sarsa_bootstrap(values, greedy_action, epsilon)
        return action, mean_value, decay
    return action, returns.compute_sarsa_bootstrap(values, action), decay


@inline_kernel
def _update_weights(
    learner: LearnerState,
    table_index: int,
    patterns: Float32Array,
    hyperparameters: TdHyperparameters,
    bootstrap_value: float,
    decay: float,
) -> None:
    """Apply the pending transition's TD error along the traces, then decay them by γλ.

    REINFORCE keeps the critic fixed within an episode, so its errors sum to return minus baseline.
    """
    transition = learner.transitions[table_index]
    state = transition.states[transition.buffer_index]
    offset = (len(learner.scores) if learner.has_critic else transition.action) * learner.stride
    weights = learner.weights[table_index, offset:]
    value = sum_active_weights(weights, state, patterns)
    if hyperparameters.trace_kind == TraceKind.TRUE_ONLINE and not learner.has_critic:
        correction = hyperparameters.step_size / state.tile_count * (transition.value - value)
        update_active_weights(weights, state, patterns, 1.0, correction)
        value = transition.value
    discount = transition.discount
    td_error = returns.compute_td_error(value, transition.reward, discount, bootstrap_value)
    weight_updates = learner.weight_updates[table_index]
    apply_td_error(learner.traces, table_index, weight_updates, td_error, decay * discount)


@inline_kernel
def _update_traces(
    learner: LearnerState,
    table_index: int,
    patterns: Float32Array,
    hyperparameters: TdHyperparameters,
) -> None:
    """Increment the traces of the table's latest decision."""
    transition = learner.transitions[table_index]
    traces = learner.traces
    state = transition.states[transition.buffer_index]
    offset = transition.action * learner.stride
    scale = 1.0
    increment = hyperparameters.step_size / state.tile_count
    if learner.has_critic:
        offset = len(learner.scores) * learner.stride
        for action in range(len(learner.scores)):
            gradient = (action == transition.action) - learner.scores[action]  # Of log π.
            actor_step = gradient * hyperparameters.actor_step_size / state.tile_count
            actor_offset = action * learner.stride
            increment_traces(traces, table_index, actor_offset, state, patterns, 1.0, actor_step)
    elif hyperparameters.trace_kind == TraceKind.REPLACING:
        scale = 0.0
    elif hyperparameters.trace_kind == TraceKind.TRUE_ONLINE:
        increment *= 1.0 - sum_active_weights(traces.values[table_index, offset:], state, patterns)
    increment_traces(traces, table_index, offset, state, patterns, scale, increment)


@kernel
def _apply_weight_updates(weights: Float32Array, weight_updates: Float32Array) -> None:
    """Add `weight_updates` to `weights`, and zero it."""
    for index in range(len(weights)):
        weights[index] += weight_updates[index]
        weight_updates[index] = 0.0
