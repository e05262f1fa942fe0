"""One flat action space for all decision types."""

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from keepaway.envs.soccer.players.roles import TARGET_COUNT, Decision

DECISION_NAMES = ("none", "pass", "get_open", "taker")


class ActionLayout:
    """The action range and mask of each decision type: Pass, GetOpen, a no-op, then any takers'."""

    def __init__(self, keeper_count: int, with_takers: bool) -> None:
        action_counts: dict[int, int] = {
            Decision.PASS: keeper_count,
            Decision.GET_OPEN: TARGET_COUNT,
            Decision.NONE: 1,
            Decision.TAKER: 1 + keeper_count if with_takers else 0,
        }
        bounds = itertools.pairwise(itertools.accumulate(action_counts.values(), initial=0))
        decisions = map(int, action_counts)  # A NumPy integer compares slowly with an enum.
        self.ranges = dict(zip(decisions, itertools.starmap(range, bounds), strict=True))
        self.action_count = sum(action_counts.values())
        self.masks = {
            decision: np.isin(range(self.action_count), legal_actions).astype(np.int8)
            for decision, legal_actions in self.ranges.items()
        }


class MaskedDiscrete(spaces.Discrete[np.int64]):
    """A `Discrete` space that by default samples only its player's currently legal actions.

    `decisions` is the environment's live array of decision types, of shape [player].
    """

    def __init__(self, layout: ActionLayout, decisions: NDArray[np.int64], player: int) -> None:
        super().__init__(layout.action_count)
        self._ranges = layout.ranges
        self._decisions, self._player = decisions, player

    def sample(self, mask: Any = None, probability: Any = None) -> np.int64:
        if mask is not None or probability is not None:
            return super().sample(mask, probability)
        legal_actions = self._ranges[self._decisions[self._player]]
        return np.int64(legal_actions[int(self.np_random.random() * len(legal_actions))])
