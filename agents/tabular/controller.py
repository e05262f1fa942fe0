"""A finite-state controller: a policy whose memory is one of a few internal states.

For each observation it samples a link to its next internal state, and then an action in that state.
Both distributions are softmaxes of its weights (Aberdeen and Baxter, 2002).
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.learners.action_selection import sample_categorical
from keepaway.envs.jit.decorators import kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.rng import RngState, RngStream, sample_uniform_array, seed_rng
from keepaway.envs.tabular.pomdp import TabularEnvironment, TabularPomdp

Probabilities = NDArray[np.float64]  # [internal state, observation, link or action]
_SQUARING_COUNT = 24  # The limiting distribution is taken to be that after 2**24 steps.


class FiniteStateController(NamedTuple):
    """A controller's topology. Its weights are a flat vector: link weights, then action weights."""

    links: NDArray[np.int64]  # [internal state, observation, link]: the next internal state.
    action_count: int

    @classmethod
    def sample_topology(
        cls, pomdp: TabularPomdp, state_count: int, link_count: int, rng_key: int
    ) -> Self:
        """Sample a topology in which link 0 is a self-loop and the other links are random.

        It is fully connected if `link_count` is at least `state_count`.
        """
        shape = state_count, pomdp.observation_count, state_count
        sort_keys = sample_uniform_array(rng_key, 0, int(np.prod(shape))).reshape(shape)
        sort_keys[range(state_count), :, range(state_count)] = -1
        return cls(np.argsort(sort_keys)[..., :link_count].copy(), pomdp.action_count)

    def create_initial_weights(self, stay_probability: float) -> Float32Array:
        """Return weights with uniform actions, and with `stay_probability` for each self-loop.

        A `stay_probability` of 0 makes the links uniform. The internal state then loses its
        information within a few steps, and lost information gives no gradient.
        """
        weights = np.zeros(self.weight_count, np.float32)
        exit_count = self.links.shape[2] - 1
        if stay_probability and exit_count:
            odds = stay_probability / (1 - stay_probability)
            self.split_weights(weights)[0][..., 0] = np.log(odds * exit_count)
        return weights

    @property
    def weight_count(self) -> int:
        return int(self.links.size + self.links[..., 0].size * self.action_count)

    def split_weights(self, weights: NDArray[np.floating]) -> list[NDArray[np.floating]]:
        """Return views of the link weights and the action weights, shaped as `Probabilities`."""
        views = np.split(weights, [self.links.size])
        return [view.reshape(*self.links.shape[:2], -1) for view in views]

    def compute_probabilities(self, weights: NDArray[np.floating]) -> list[Probabilities]:
        """Return the link probabilities and the action probabilities."""
        views = self.split_weights(weights.astype(float))
        unnormalized = (np.exp(logits - logits.max(axis=2, keepdims=True)) for logits in views)
        return [values / values.sum(axis=2, keepdims=True) for values in unnormalized]


class Rollout(NamedTuple):
    weight_indices: NDArray[np.int32]  # [step, 2]: of the sampled link and the sampled action.
    rewards: NDArray[np.float64]  # [step]: received after the action.


def run_rollout(
    environment: TabularEnvironment,
    controller: FiniteStateController,
    weights: Float32Array,
    rng_key: int,
    episode_index: int,
    step_count: int,
) -> Rollout:
    """Run `step_count` steps of a continuing environment, starting in internal state 0."""
    rollout = Rollout(np.empty((step_count, 2), np.int32), np.empty(step_count))
    link_probabilities, action_probabilities = controller.compute_probabilities(weights)
    policy = np.array(controller.links), link_probabilities, action_probabilities
    features = np.zeros(1, np.float32)
    _fill_rollout(environment, *policy, rng_key, episode_index, features, RngState.zeros(), rollout)
    return rollout


def compute_average_reward(
    pomdp: TabularPomdp, controller: FiniteStateController, weights: NDArray[np.floating]
) -> float:
    """Return the exact long-run reward per step. `pomdp` must have one observation per state.

    It is computed from the Markov chain over pairs of environment state and internal state.
    """
    link_probabilities, action_probabilities = controller.compute_probabilities(weights)
    observations = pomdp.observation_table[:, 0]
    internal_count = len(controller.links)
    # Subscripts: s, t environment states; g, h internal states; k link; a action; b branch.
    link_targets = np.eye(internal_count)[controller.links[:, observations]]
    link_policy = link_probabilities[:, observations]
    memory_transitions = np.einsum("gsk,gskh->sgh", link_policy, link_targets)
    branches = [1 - pomdp.branch_probability, pomdp.branch_probability]
    transitions = np.einsum("b,sabt->sat", branches, np.eye(len(observations))[pomdp.successors])
    policy = action_probabilities[:, observations]
    chain = np.einsum("sgh,hsa,sat->sgth", memory_transitions, policy, transitions, optimize=True)
    expected_rewards = np.einsum("sgh,hsa,sa->sg", memory_transitions, policy, pomdp.rewards)
    pair_count = expected_rewards.size
    limit = (chain.reshape(pair_count, -1) + np.eye(pair_count)) / 2  # The lazy chain is aperiodic.
    for _ in range(_SQUARING_COUNT):
        limit = limit @ limit
        limit /= limit.sum(axis=1, keepdims=True)
    return float((limit[pomdp.start_states * internal_count] @ expected_rewards.ravel()).mean())


@kernel
def _fill_rollout(
    environment: TabularEnvironment,
    links: NDArray[np.int64],
    link_probabilities: Probabilities,
    action_probabilities: Probabilities,
    rng_key: int,
    episode_index: int,
    features: Float32Array,
    rng: RngState,
    rollout: Rollout,
) -> None:
    seed_rng(rng, rng_key, episode_index, RngStream.POLICY)
    environment.reset(rng_key, episode_index, len(rollout.rewards), features)
    _, observation_count, link_count = links.shape
    action_count = action_probabilities.shape[2]
    state = 0
    for step in range(len(rollout.rewards)):
        observation = int(features[0])
        link = sample_categorical(link_probabilities[state, observation], rng)
        link_row = state * observation_count + observation
        rollout.weight_indices[step, 0] = link_row * link_count + link
        state = links[state, observation, link]
        action = sample_categorical(action_probabilities[state, observation], rng)
        action_row = state * observation_count + observation
        rollout.weight_indices[step, 1] = links.size + action_row * action_count + action
        rollout.rewards[step] = environment.step(action, features).reward
