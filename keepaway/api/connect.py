"""`connect`: evaluating policies on a real rcssserver."""

import itertools
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from keepaway.agents.rollouts.plan import EpisodeRange, EpisodeResults
from keepaway.arguments import check_argument_types
from keepaway.client.episode_runner import ServerEpisodeRunner
from keepaway.client.protocol import KEEPERS_SIDE, TAKERS_SIDE
from keepaway.client.server_options import describe_mismatches, resolve_server_task
from keepaway.client.team_connection import TeamConnection
from keepaway.client.udp_connection import ServerAddress
from keepaway.client.vision_phase import VisionPhase, infer_vision_phase
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.server.world import CYCLES_PER_SECOND
from keepaway.errors import InputError
from keepaway.policy_resolution import PolicySource, resolve_evaluation
from keepaway.problems.opponents import compute_opponent_digest, format_matchup, get_opponent_name
from keepaway.problems.soccer_backend import make_test_range
from keepaway.progress import Progress
from keepaway.result import Result
from keepaway.scores import HOLD_TIME, HoldTimeSummary
from keepaway.settings.keys import flatten_keys
from keepaway.storage.episode_files import write_episodes_csv, write_kwy
from keepaway.storage.files import check_output_path
from keepaway.storage.function_cache import TrustedFiles
from keepaway.workers import compile_locally

SAVE_INTERVAL_SECONDS = 10.0
MAX_LATE_FRACTION = 0.01  # Of commands; more causes a warning.
EXTERNAL_OPPONENT = "external"  # The name of takers that another program controls.


@check_argument_types
def connect(
    policy: str | Path | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 6000,
    with_takers: bool = False,
    wait_s: float = 120.0,
    pass_policy: PolicySource | None = None,
    get_open: PolicySource | None = None,
    taker_policy: PolicySource | None = None,
    code: TrustedFiles = (),
    episodes: int | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    csv: str | Path | None = None,
    kwy: str | Path | None = None,
    progress: bool = True,
) -> Result:
    """Run the keepers on a running rcssserver, and return their hold time.

    Args:
        host: The server's host name or IPv4 address.
        port: The server's player port.
        with_takers: Whether to control the takers too. `taker_policy` implies it.
        wait_s: The timeout, in seconds, for external takers to join.
        seed: Seeds the players' random choices. The server has its own seed.

    The other arguments are those of `evaluate`.

    Raises:
        InputError: A setting, file or function is invalid.
        ServerError: The server is unreachable or misconfigured, or failed.

    If any exception ends play early, `KeyboardInterrupt` included, the files contain the completed
    episodes, and the exception's `result` is their score, or None.
    """
    csv_path = None if csv is None else check_output_path(csv, ".csv")
    kwy_path = None if kwy is None else check_output_path(kwy, ".kwy")
    if not 0 <= wait_s < math.inf:
        raise InputError(f"wait_s={wait_s} must be a finite, non-negative number of seconds")
    server = ServerAddress.from_host(host, port)
    override_keys = flatten_keys(overrides or {})
    with_takers = with_takers or taker_policy is not None or "takers.policy" in override_keys
    sources = pass_policy, get_open, taker_policy
    settings, profile, warnings = resolve_evaluation(
        policy, sources, overrides, code, episodes=episodes, seed=seed
    )
    episode_range = make_test_range(settings)
    with Progress(progress) as display, TeamConnection(server) as team:
        # Compile before joining, because the server does not wait for compilation.
        compile_locally(lambda: ServerEpisodeRunner(settings.task, profile, episode_range), display)
        team.add_player(KEEPERS_SIDE)
        options = team.receive_options()
        task = resolve_server_task(options, settings.task, override_keys, with_takers)
        for warning in *warnings, *describe_mismatches(options, settings.task, task):
            display.log_warning(warning)
        taker_count = task.takers if with_takers else 0
        for side in [KEEPERS_SIDE] * (task.keepers - 1) + [TAKERS_SIDE] * taker_count:
            team.add_player(side)
        display.start_stage("waiting to start")
        prompt = f"The keepers have joined {server}. Start the {task.takers} takers now."
        join_times = team.start_play(
            task, wait_s, on_waiting=lambda: None if with_takers else display.log_info(prompt)
        )
        phase = VisionPhase()
        if task.perception == "vision" and not with_takers:
            phase = infer_vision_phase(join_times, is_synchronous=bool(options.get("synch_mode")))
        if phase.warning:
            display.log_warning(
                f"the players may be blind in different cycles, since {phase.warning}"
            )
        runner = ServerEpisodeRunner(task, profile, episode_range, phase.blind_time)
        metadata = {"seed": settings.seed, "server": str(server), "in_step": phase.warning is None}
        opponent = get_opponent_name(profile) if with_takers else EXTERNAL_OPPONENT
        digest = compute_opponent_digest(profile) if with_takers else ""
        log = _EpisodeLog(task, opponent, digest, episode_range, csv_path, kwy_path, metadata)
        return _run_episodes(team, runner, log, display)


@dataclass
class _EpisodeLog:
    """The completed episodes, and the files to write them to."""

    task: TaskConfig
    opponent: str
    opponent_digest: str
    episode_range: EpisodeRange
    csv_path: Path | None
    kwy_path: Path | None
    metadata: dict[str, Any]
    episodes: list[tuple[int, int]] = field(default_factory=list)  # (cycles, outcome)
    start_time: float = field(default_factory=time.perf_counter)

    def save(self) -> Result:
        """Write the output files, and return the score so far."""
        cycles, outcomes = np.transpose(self.episodes)
        results = EpisodeResults(cycles.astype(np.int32), outcomes.astype(np.int8))
        if self.csv_path is not None:
            write_episodes_csv(self.csv_path, results, self.task.perception, self.opponent)
        if self.kwy_path is not None:
            write_kwy(self.kwy_path, self.task, self.opponent, self.opponent_digest, results)
        wall_seconds = time.perf_counter() - self.start_time
        max_cycles = self.episode_range.max_episode_steps
        score = HoldTimeSummary.from_episodes(results, max_cycles, wall_seconds, self.opponent)
        title = format_matchup(self.task, self.opponent)
        summary = f"{title}: {score}\n{score.episodes:,} played on the server, at {score.speed}"
        return Result(summary, **score.to_dict(), task=self.task.model_dump(), **self.metadata)


def _run_episodes(
    team: TeamConnection, runner: ServerEpisodeRunner, log: _EpisodeLog, progress: Progress
) -> Result:
    episode_count = log.episode_range.episode_count
    progress.start_stage("playing", total=episode_count)
    total_cycles = 0
    last_save_time = time.monotonic()
    try:
        for cycles, outcome in itertools.islice(runner.run_episodes(team), episode_count):
            log.episodes.append((cycles, outcome))
            total_cycles += cycles
            mean_seconds = total_cycles / len(log.episodes) / CYCLES_PER_SECOND
            progress.score = HOLD_TIME.format_string.format(mean_seconds)
            progress.advance(1, cycles)
            if time.monotonic() - last_save_time > SAVE_INTERVAL_SECONDS:
                log.save()
                last_save_time = time.monotonic()
    except BaseException as error:  # Includes KeyboardInterrupt and errors in user code.
        error.result = log.save() if log.episodes else None  # type: ignore[attr-defined]
        progress.log_warning(f"stopped after {len(log.episodes):,} of {episode_count:,} episodes")
        raise
    finally:
        counter = runner.late_commands
        if counter.late_count > MAX_LATE_FRACTION * counter.sent_count:
            progress.log_warning(
                f"{counter.late_count / counter.sent_count:.0%} of commands missed their cycle,"
                " which reduces hold time; server::synch_mode=1 makes the server wait"
            )
    return log.save()
