"""`keepaway.evaluate`: the score of a policy on episodes that training never uses."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keepaway.arguments import check_argument_types
from keepaway.cluster.pool import PoolConfig
from keepaway.errors import InputError
from keepaway.policy_resolution import PolicySource, resolve_evaluation
from keepaway.problems.opponents import compute_opponent_digest, format_matchup, get_opponent_name
from keepaway.problems.problem import EvaluationSpec
from keepaway.problems.registry import load_environment
from keepaway.problems.soccer_backend import create_backend, make_test_range
from keepaway.progress import Progress
from keepaway.result import Result
from keepaway.rollout import BoundPolicy
from keepaway.settings.keys import drop_none_values, flatten_keys
from keepaway.storage.episode_files import write_episodes_csv, write_kwy
from keepaway.storage.files import check_output_path
from keepaway.storage.function_cache import TrustedFiles
from keepaway.storage.policy_file import KEEPAWAY, get_world_name, read_policy
from keepaway.workers import evaluate_policy


@check_argument_types
def evaluate(
    policy: str | Path | None = None,
    *,
    pass_policy: PolicySource | None = None,
    get_open: PolicySource | None = None,
    taker_policy: PolicySource | None = None,
    code: TrustedFiles = (),
    episodes: int | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    csv: str | Path | None = None,
    kwy: str | Path | None = None,
    workers: int | None = None,
    address: str | None = None,
    device: str = "cpu",
    progress: bool = True,
) -> Result:
    """Run a policy on episodes that training never uses, and return its score.

    Args:
        policy: A policy file or run directory, whose task is then the default. Without one, the
            team is hand-coded.
        pass_policy: Replaces the team's Pass: "hold", "random", "hand", a policy file's,
            "FILE.py:FUNCTION", or a function.
        get_open: Replaces the team's GetOpen in the same way; there is no "hold".
        taker_policy: Replaces the takers: "hand", a policy file's, or a function.
        code: The Python files with the functions that a policy file refers to.
        episodes: The episode count; 1,000 by default.
        seed: Selects the episodes; 0 by default.
        overrides: Settings by dotted key, such as `{"task.field": 25}`.
        csv: An output file with one row for each episode.
        kwy: An output file with the same data, in the format of the server's Keepaway log.
        workers: The number of Ray workers, or 0 for none. By default Ray starts only if the
            evaluation is long.
        address: A Ray cluster, as HOST:PORT.
        device: "cpu", or "cuda" to run episodes on GPUs, one for each worker.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: A setting, file or function cannot be used.
        OwnCodeError: A user function raised an exception in an episode.
        ClusterError: Workers could not be started, or were lost.
    """
    csv_path = None if csv is None else check_output_path(csv, ".csv")
    kwy_path = None if kwy is None else check_output_path(kwy, ".kwy")
    archive = read_policy(policy) if policy and Path(policy).expanduser().exists() else None
    world = KEEPAWAY if archive is None else get_world_name(archive)
    load_spec = None if world == KEEPAWAY else load_environment(world).load_evaluation_spec
    sources = pass_policy, get_open, taker_policy
    opponent = ""
    with Progress(progress) as display:
        if archive and load_spec:
            options = dict(zip(("pass_policy", "get_open", "taker_policy"), sources, strict=True))
            options |= {"kwy": kwy, "device": None if device == "cpu" else device}
            for name, value in drop_none_values(**options).items():
                raise InputError(
                    f"{name}={value!r} requires world='keepaway', but {archive.path} has"
                    f" world={world!r}"
                )
            values = {"test": drop_none_values(episodes=episodes), **drop_none_values(seed=seed)}
            spec = load_spec(archive, flatten_keys(overrides or {}) | flatten_keys(values))
        elif world != KEEPAWAY:
            raise InputError(f"{policy} has {world=}, whose definition has no evaluation")
        else:
            settings, profile, warnings = resolve_evaluation(
                policy, sources, overrides, code, episodes=episodes, seed=seed
            )
            for warning in warnings:
                display.log_warning(warning)
            opponent = get_opponent_name(profile)
            spec = EvaluationSpec(
                title=format_matchup(settings.task, opponent),
                policy=BoundPolicy(create_backend(settings.task, profile, device), profile),
                episode_range=make_test_range(settings),
                metadata={"seed": settings.seed, "task": settings.task.model_dump()},
            )
        pool_config = PoolConfig(workers, address, device=device)
        summary, results = evaluate_policy(spec.policy, spec.episode_range, pool_config, display)
    metadata = spec.metadata
    if csv_path is not None:
        perception = metadata.get("task", {}).get("perception", "")
        write_episodes_csv(csv_path, results, perception, opponent)
    if kwy_path is not None:
        write_kwy(kwy_path, settings.task, opponent, compute_opponent_digest(profile), results)
    exact_text = f", exactly {metadata['exact_score']:.4f}" if "exact_score" in metadata else ""
    text = f"{spec.title}: {summary}{exact_text}\n{summary.episodes:,} played, at {summary.speed}"
    return Result(text, **summary.to_dict(), **metadata)
