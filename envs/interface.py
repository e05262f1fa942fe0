"""The interface between an environment and a learner.

An environment is a named tuple with the methods of `Environment`, in the Python subset that Numba
compiles. Its class name must be unique: Numba identifies named tuples by name and fields alone.
"""

from enum import IntEnum
from typing import NamedTuple, Protocol

from keepaway.envs.jit.decorators import kernel_method
from keepaway.envs.jit.records import Float32Array


class TimeStep(NamedTuple):
    """The transition from one decision to the next, or to the end of the episode."""

    agent: int  # index of the agent that acts next
    reward: float  # team reward since the last decision
    duration: int  # environment steps since the last decision; may be 0
    terminated: bool  # the episode reached a terminal state
    truncated: bool  # the episode reached its step limit; `features` holds the bootstrap state


class Environment(Protocol):
    """An episodic environment. Both methods write the next agent's observation to `features`."""

    @kernel_method
    def reset(
        self, rng_key: int, episode_index: int, max_episode_steps: int, features: Float32Array
    ) -> TimeStep:
        """Start an episode that is truncated after `max_episode_steps` environment steps."""

    @kernel_method
    def step(self, action: int, features: Float32Array) -> TimeStep:
        """Apply the acting agent's `action`, and advance to the next decision."""


class Outcome(IntEnum):
    """The status of an episode."""

    PLAYING = 0
    TAKEN = 1
    OUT = 2
    TRUNCATED = 3  # reached the step limit, which is not a loss


OUTCOME_NAMES = tuple(outcome.name.lower() for outcome in Outcome)
TERMINATED = Outcome.TAKEN  # for environments with a single terminal outcome
