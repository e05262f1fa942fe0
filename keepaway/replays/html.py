"""Rendering a trajectory as a self-contained HTML page."""

import base64
import json
import zlib
from importlib import resources
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.rollouts.plan import EpisodeRange, EpisodeResults
from keepaway.agents.rollouts.recording import Trajectory, record_trajectory
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.players.roles import GET_OPEN_TARGETS
from keepaway.envs.soccer.server.world import KICKABLE_DISTANCE, MAX_STAMINA
from keepaway.errors import OwnCodeError

MAX_PAGE_CYCLES = 36_000
RUN_REPLAY_CYCLES = 6000
RANK_QUANTILES = {"shortest": 0.0, "median": 0.5, "longest": 1.0}
_TRAJECTORY_FIELDS = (
    *("ball_position", "position", "body", "stamina", "role", "action", "scores", "receivers"),
    *("believed_ball", "believed_position", "believed_body"),
)


def find_ranked_episode(results: EpisodeResults, rank: str) -> int:
    """Return the index of the episode whose length has `rank`, a key of `RANK_QUANTILES`."""
    order = np.argsort(results.cycles, kind="stable")
    return int(order[int(RANK_QUANTILES[rank] * (len(order) - 1))])


def render_run_replay(
    task: TaskConfig, episode_range: EpisodeRange, profile: PolicyProfile, results: EpisodeResults
) -> dict[str, bytes]:
    """Render the final test's median episode for a run directory, as {file name: content}."""
    median = episode_range._replace(first_episode=find_ranked_episode(results, "median"))
    try:
        trajectory = record_trajectory(task, profile, median, RUN_REPLAY_CYCLES, MAX_PAGE_CYCLES)
    except OwnCodeError:  # A nondeterministic user policy must not discard the run's result.
        return {}
    return {"replay.html": render_page(trajectory, profile)}


def render_page(
    trajectory: Trajectory, profile: PolicyProfile, observer: str | None = None
) -> bytes:
    """Return the page as UTF-8. It initially shows the beliefs of `observer`, such as "K0"."""
    task = trajectory.task
    policy_names = [policy_spec.get_display_name() for policy_spec in profile.policies.values()]
    data = {
        "title": f"{task}, episode {trajectory.episode}",
        "policyNames": "Pass: {} · GetOpen: {} · Takers: {}".format(*policy_names),
        **task.model_dump(),
        "outcome": trajectory.outcome,
        "firstCycle": trajectory.first_cycle,
        "cycles": trajectory.cycles,
        "kickableDistance": KICKABLE_DISTANCE,
        "maxStamina": MAX_STAMINA,
        "observers": trajectory.observers,
        "observer": observer,
        "roleNames": trajectory.role_names,
        "targets": [[target.real, target.imag] for target in GET_OPEN_TARGETS * task.field],
        "arrays": {name: _encode_array(getattr(trajectory, name)) for name in _TRAJECTORY_FIELDS},
    }
    html, style, script = (
        resources.files(__package__).joinpath(f"page.{extension}").read_text(encoding="utf-8")
        for extension in ("html", "css", "js")
    )
    escaped_json = json.dumps(data).replace("<", "\\u003c")  # So that no name can close <script>.
    return Template(html).substitute(style=style, script=script, data=escaped_json).encode()


def _encode_array(values: NDArray[Any]) -> str:
    """Return `values` as little-endian float32, compressed with zlib, in base64."""
    return base64.b64encode(zlib.compress(values.astype("<f4").tobytes(), level=1)).decode()
