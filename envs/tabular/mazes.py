"""Two continuing environments that require memory. `docs/small-worlds.md` defines them."""

import functools
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from keepaway.envs.tabular.pomdp import TabularPomdp

# One or two equally likely successors, and the reward.
type Transition[State] = tuple[Sequence[State], float]


@functools.cache
def build_load_unload() -> TabularPomdp:
    """Build Load-Unload. A state is (cell, is_loaded), and the actions are left and right."""

    def apply_action(state: tuple[int, bool], step: int) -> Transition[tuple[int, bool]]:
        cell = min(max(state[0] + step, 0), 4)
        is_loaded = {0: False, 4: True}.get(cell, state[1])
        return [(cell, is_loaded)], is_loaded != state[1]

    return _enumerate_states(
        [(0, False)], (-1, 1), apply_action, lambda state: state[0] if state[0] % 4 == 0 else 2
    )


@functools.cache
def build_heaven_hell() -> TabularPomdp:
    """Build Heaven-Hell. The actions are north, east, south and west.

    A state is the cell, as x + yj relative to the start, and the x coordinate of heaven.
    """
    junction, signpost = 2j, 2 - 1j
    cells = {0, 1j, -1j, 1 - 1j, signpost, *(junction + x for x in range(-2, 3))}
    start_states = [(0j, -2), (0j, 2)]

    def apply_action(state: tuple[complex, int], step: complex) -> Transition[tuple[complex, int]]:
        cell, heaven_x = state
        if cell in (junction - 2, junction + 2):
            return start_states, 1 if cell.real == heaven_x else -1
        return [(cell + step if cell + step in cells else cell, heaven_x)], 0

    def get_observation(state: tuple[complex, int]) -> Hashable:
        return state if state[0] == signpost else state[0]

    return _enumerate_states(start_states, (1j, 1, -1j, -1), apply_action, get_observation)


MAZES = {"load-unload": build_load_unload, "heaven-hell": build_heaven_hell}


def _enumerate_states[State: Hashable](
    start_states: Sequence[State],
    actions: Sequence[complex],
    apply_action: Callable[..., Transition[State]],
    get_observation: Callable[[State], Hashable],
) -> TabularPomdp:
    """Tabulate the reachable states. States and observations are indexed in breadth-first order."""
    states = list(start_states)
    successors, rewards = [], []
    for state in states:  # The list is also the queue, and grows during the loop.
        for next_states, reward in (apply_action(state, action) for action in actions):
            states += [next_state for next_state in next_states if next_state not in states]
            successors.append([states.index(next_states[0]), states.index(next_states[-1])])
            rewards.append(float(reward))
    observations = [*dict.fromkeys(map(get_observation, states))]
    return TabularPomdp(
        np.arange(len(start_states)),
        np.reshape(successors, (len(states), -1, 2)),
        0.5,
        np.reshape(rewards, (len(states), -1)),
        np.array([[observations.index(get_observation(state))] for state in states]),
    )
