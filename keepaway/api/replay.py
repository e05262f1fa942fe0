"""`trajectory` and `replay`: one evaluation episode as arrays, an HTML page or a GIF."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.rollouts.recording import Trajectory, record_trajectory
from keepaway.arguments import check_argument_types
from keepaway.cluster.pool import PoolConfig
from keepaway.envs.soccer.config import convert_seconds_to_cycles
from keepaway.envs.soccer.server.world import CYCLES_PER_SECOND
from keepaway.errors import InputError
from keepaway.policy_resolution import PolicySource, resolve_evaluation
from keepaway.problems.opponents import format_matchup, get_opponent_name
from keepaway.problems.soccer_backend import KeepawayBackend, make_test_range
from keepaway.progress import Progress
from keepaway.replays import html, raster
from keepaway.result import Result
from keepaway.rollout import BoundPolicy
from keepaway.settings.common import MAX_EPISODES
from keepaway.storage.files import check_output_path, find_unused_path, write_atomically
from keepaway.storage.function_cache import TrustedFiles
from keepaway.workers import compile_locally, evaluate_policy

MAX_TRAJECTORY_CYCLES = 360_000


def trajectory(
    policy: str | Path | None = None,
    *,
    episode: int | str = 0,
    last: float | None = None,
    beliefs: str | None = None,
    **options: Any,
) -> Trajectory:
    """Return every cycle of one of the episodes that `evaluate` runs, as arrays.

    Args:
        policy: As in `evaluate`.
        episode: The zero-based episode index, or "shortest", "median" or "longest".
        last: Record only this many seconds before the end.
        beliefs: The player whose beliefs to record, such as "K0" or "T1". The default is every
            player with vision, if that is no more data than an hour of 3v2.
        **options: `pass_policy`, `get_open`, `taker_policy`, `code`, `episodes`, `seed`,
            `overrides`, `workers`, `address` and `progress`, as in `evaluate`.
    """
    return _record_episode(policy, episode, last, beliefs, MAX_TRAJECTORY_CYCLES, **options)[0]


@check_argument_types
def replay(
    policy: str | Path | None = None,
    *,
    episode: int | str = "median",
    out: str | Path | None = None,
    last: float | None = None,
    beliefs: str | None = None,
    **options: Any,
) -> Result:
    """Write one of the episodes that `evaluate` runs as an HTML page or a GIF.

    `out` must end in .html or .gif. The default is a new HTML file named after the episode. The
    other arguments are those of `trajectory`.
    """
    path = None if out is None else check_output_path(out, ".html", ".gif")
    is_gif = path is not None and path.suffix.lower() == ".gif"
    max_cycles = raster.MAX_GIF_CYCLES if is_gif else html.MAX_PAGE_CYCLES
    recording, profile = _record_episode(policy, episode, last, beliefs, max_cycles, **options)
    path = path or find_unused_path(Path(f"episode-{recording.episode}.html"))
    observer = None if beliefs is None else recording.observers[0]
    if is_gif:
        write_atomically(path, raster.render_gif(recording, observer))
    else:
        write_atomically(path, html.render_page(recording, profile, observer))
    hold_s = recording.cycles / CYCLES_PER_SECOND
    opponent = get_opponent_name(profile)
    title = format_matchup(recording.task, opponent)
    return Result(
        f"{title}: episode {recording.episode} ({hold_s:.1f} s, {recording.outcome}) is in {path}",
        episode=recording.episode,
        hold_s=hold_s,
        cycles=recording.cycles,
        outcome=recording.outcome,
        task=recording.task.model_dump(),
        opponent=opponent,
        file=str(path.absolute()),
    )


@check_argument_types
def _record_episode(
    policy: str | Path | None,
    episode: int | str,
    last: float | None,
    beliefs: str | None,
    max_cycles: int,
    *,
    pass_policy: PolicySource | None = None,
    get_open: PolicySource | None = None,
    taker_policy: PolicySource | None = None,
    code: TrustedFiles = (),
    episodes: int | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> tuple[Trajectory, PolicyProfile]:
    is_index = isinstance(episode, int | np.integer) and 0 <= episode < MAX_EPISODES
    if not is_index and episode not in html.RANK_QUANTILES:
        raise InputError(
            f"{episode=} must be an index from 0 to {MAX_EPISODES - 1}, or one of"
            f" {', '.join(html.RANK_QUANTILES)}"
        )
    if last is not None and not 0.1 <= last < math.inf:
        raise InputError(f"last={last} must be finite and at least 0.1 seconds")
    sources = pass_policy, get_open, taker_policy
    settings, profile, warnings = resolve_evaluation(
        policy, sources, overrides, code, episodes=episodes, seed=seed
    )
    task = settings.task
    if beliefs is not None and beliefs.upper() not in task.player_names:
        raise InputError(f"{beliefs=} must be one of {', '.join(task.player_names)}")
    observer = None if beliefs is None else task.player_names.index(beliefs.upper())
    bound_policy = BoundPolicy(KeepawayBackend(task), profile)
    episode_range = make_test_range(settings)
    with Progress(progress) as display:
        for warning in warnings:
            display.log_warning(warning)
        compile_locally(bound_policy.warm_up, display)
        if isinstance(episode, str):
            pool_config = PoolConfig(workers, address)
            results = evaluate_policy(bound_policy, episode_range, pool_config, display)[1]
            episode = html.find_ranked_episode(results, episode)
        display.start_stage("recording")
        last_cycles = None if last is None else convert_seconds_to_cycles(last)
        selected = episode_range._replace(first_episode=int(episode))
        recording = record_trajectory(task, profile, selected, last_cycles, max_cycles, observer)
        return recording, profile
