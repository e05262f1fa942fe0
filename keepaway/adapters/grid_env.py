"""`keepaway/GridWorld-v0`: the parameterized grid world as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.error import InvalidAction, ResetNeeded

from keepaway.agents.rollouts.plan import UNLIMITED
from keepaway.envs.tabular import grid
from keepaway.envs.tabular.pomdp import TabularEnvironment, reset_environment, step_environment
from keepaway.errors import InputError
from keepaway.settings.keys import flatten_keys
from keepaway.settings.loading import validate_settings
from keepaway.settings.tabular import GridEvaluationSettings

Info = dict[str, Any]


class GridWorldEnv(gymnasium.Env[int, int]):
    """The arguments and attributes are defined in `docs/small-worlds.md`."""

    def __init__(self, instance: int = 0, render_mode: None = None, **task_options: Any) -> None:
        values = flatten_keys({"task": task_options, "instance": instance})
        settings = validate_settings(GridEvaluationSettings, values)
        self._pomdp = pomdp = grid.build_grid_pomdp(settings.task, settings.instance_index)
        self.tiles = grid.build_tile_coverage(settings.task, settings.instance_index)
        self.optimal_return = grid.compute_optimal_return(pomdp)
        self.random_return = grid.compute_exact_return(pomdp, np.full(len(self.tiles), 0.5))
        self.observation_space: Any = spaces.Discrete(len(self.tiles))
        self.action_space: Any = spaces.Discrete(pomdp.action_count)
        self._environment = TabularEnvironment.from_pomdp(pomdp)
        self._features = np.zeros(1, np.float32)
        self._is_done = True

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[int, Info]:
        super().reset(seed=seed)
        rng_key = int(self.np_random.integers(2**63))
        reset_environment(self._environment, rng_key, 0, UNLIMITED, self._features)
        self._is_done = False
        return int(self._features[0]), {}

    def step(self, action: int) -> tuple[int, float, bool, bool, Info]:
        if self._is_done:
            raise ResetNeeded("no episode is in progress; call reset()")
        if action not in self.action_space:
            raise InvalidAction(f"{action=} must be 0 (north) or 1 (east)")
        reward, self._is_done = step_environment(self._environment, int(action), self._features)
        return int(self._features[0]), reward, self._is_done, False, {}

    def exact_score(self, east_chances: Any) -> float:
        """Return a policy's exact score, scaled so that random is 0 and optimal is 1.

        `east_chances` is the probability of moving east, or the action, for each observed cell.
        """
        policy = np.asarray(east_chances, float)
        if policy.shape != (len(self.tiles),) or not ((policy >= 0) & (policy <= 1)).all():
            raise InputError(f"east_chances must be {len(self.tiles)} probabilities from 0 to 1")
        gain = grid.compute_exact_return(self._pomdp, policy) - self.random_return
        return gain / (self.optimal_return - self.random_return)
