"""A POMDP defined by tables, as an `Environment`. Its only feature is the observation index."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from keepaway.envs.interface import TimeStep
from keepaway.envs.jit.decorators import inline_kernel, kernel
from keepaway.envs.jit.records import Float32Array, Record
from keepaway.envs.rng import RngState, RngStream, sample_index, sample_uniform, seed_rng

TERMINAL_STATE = -1


class TabularPomdp(NamedTuple):
    start_states: NDArray[np.int64]  # Equally likely.
    successors: NDArray[np.int64]  # [state, action, 2]: a state, or TERMINAL_STATE.
    branch_probability: float  # Of the second successor.
    rewards: NDArray[np.float64]  # [state, action]
    observation_table: NDArray[np.int64]  # [state, sample]: equally likely observations.

    @property
    def observation_count(self) -> int:
        return int(self.observation_table.max()) + 1

    @property
    def action_count(self) -> int:
        return int(self.rewards.shape[1])


class EpisodeState(Record):
    state: int
    step_count: int
    max_steps: int
    rng: RngState


class TabularEnvironment(NamedTuple):
    pomdp: TabularPomdp
    episode_state: EpisodeState
    delayed_rewards: NDArray[np.float64]  # A ring buffer of rewards not yet delivered.

    @classmethod
    def from_pomdp(cls, pomdp: TabularPomdp, delay: int = 0) -> Self:
        """Create an environment that delivers every reward `delay` steps late."""
        return cls(pomdp, EpisodeState.zeros(), np.zeros(delay))

    def reset(
        self, rng_key: int, episode_index: int, max_episode_steps: int, features: Float32Array
    ) -> TimeStep:
        episode_state = self.episode_state
        start_states = self.pomdp.start_states
        seed_rng(episode_state.rng, rng_key, episode_index, RngStream.WORLD)
        episode_state.state = start_states[sample_index(episode_state.rng, len(start_states))]
        episode_state.step_count = 0
        episode_state.max_steps = max_episode_steps
        for index in range(len(self.delayed_rewards)):
            self.delayed_rewards[index] = 0.0
        _sample_observation(self.pomdp, episode_state, features)
        return TimeStep(0, 0.0, 0, False, False)

    def step(self, action: int, features: Float32Array) -> TimeStep:
        pomdp, episode_state = self.pomdp, self.episode_state
        reward = pomdp.rewards[episode_state.state, action]
        if len(self.delayed_rewards):
            index = episode_state.step_count % len(self.delayed_rewards)
            reward, self.delayed_rewards[index] = self.delayed_rewards[index], reward
        branch = int(sample_uniform(episode_state.rng, 0.0, 1.0) < pomdp.branch_probability)
        episode_state.state = pomdp.successors[episode_state.state, action, branch]
        episode_state.step_count += 1
        if episode_state.state == TERMINAL_STATE:
            return TimeStep(0, reward, 1, True, False)
        _sample_observation(pomdp, episode_state, features)
        return TimeStep(0, reward, 1, False, episode_state.step_count >= episode_state.max_steps)


@inline_kernel
def _sample_observation(pomdp: TabularPomdp, episode: EpisodeState, features: Float32Array) -> None:
    column_count = pomdp.observation_table.shape[1]
    column = sample_index(episode.rng, column_count) if column_count > 1 else 0
    features[0] = pomdp.observation_table[episode.state, column]


@kernel
def reset_environment(
    environment: TabularEnvironment,
    rng_key: int,
    episode_index: int,
    max_episode_steps: int,
    features: Float32Array,
) -> None:
    """Call the compiled `environment.reset` from Python."""
    environment.reset(rng_key, episode_index, max_episode_steps, features)


@kernel
def step_environment(
    environment: TabularEnvironment, action: int, features: Float32Array
) -> tuple[float, bool]:
    """Call the compiled `environment.step` from Python, and return (reward, terminated)."""
    step = environment.step(action, features)
    return step.reward, step.terminated
