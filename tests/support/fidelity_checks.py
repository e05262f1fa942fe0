"""Checks of the simulator against recordings of the real server, with their tolerances."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from recordings import (
    DecisionsFile,
    compute_physics_errors,
    load_reference_profile,
    measure_agreement,
)

from keepaway.agents.rollouts.cpu import run_episodes
from keepaway.agents.rollouts.plan import EpisodeRange
from keepaway.envs.rng import derive_key
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.server.world import CYCLES_PER_SECOND
from keepaway.scores import HoldTimeSummary

PHYSICS_TOLERANCE = 1e-9
# Minimum agreement: (overall, per role). With vision, unrecorded noise determines the marginal
# decisions; players with exact perception agree with 88% of those hand-coded decisions.
EXACT_MIN_AGREEMENT = 0.995, 0.97
VISION_MIN_AGREEMENT = 0.92, 0.6
# Tolerances: (relative for the mean hold time, absolute for the taken fraction).
EXACT_TOLERANCES = 0.10, 0.08
VISION_TOLERANCES = 0.12, 0.12
WIDE_TOLERANCE = 0.25  # for a median; with vision, also for probes and negative dashes
HEAVY_TAILED_POLICIES = ("probe-c",)  # takers tire unless keepers have vision: compare the median

ALWAYS_HOLD_EPISODE_COUNT = 100_000  # enough to detect a ball that stays stuck
MAX_CYCLES = 3600 * CYCLES_PER_SECOND


class CheckResult(NamedTuple):
    name: str
    details: str
    passed: bool | None  # None if the check was skipped

    def __str__(self) -> str:
        status = {True: "ok", False: "MISS", None: "skip"}[self.passed]
        return f"{status:<5}{self.name:<44}{self.details}"


def check_physics(path: Path) -> CheckResult:
    errors = list(compute_physics_errors(path))
    details = f"{len(errors):,} steps, maximum error {max(errors):.1e}"
    return CheckResult(path.name, details, all(error <= PHYSICS_TOLERANCE for error in errors))


def check_decisions(file: DecisionsFile) -> CheckResult:
    if file.policy == "random":
        return CheckResult(file.path.name, "a random policy's actions are not reproducible", None)
    agreement = measure_agreement(file)
    worst_role, worst_rate = min(agreement.rate_by_role.items(), key=lambda item: item[1])
    details = f"{agreement.rate:.2%} of {agreement.compared.total():,} decisions agree"
    details += f"; worst role: {worst_role}, {worst_rate:.2%}"
    is_exact = file.perception == "exact"
    min_rate, min_role_rate = EXACT_MIN_AGREEMENT if is_exact else VISION_MIN_AGREEMENT
    passed = agreement.rate >= min_rate and worst_rate >= min_role_rate
    return CheckResult(file.path.name, details, passed)


def check_hold_time(directory: Path, row: dict[str, str], episode_count: int) -> CheckResult:
    """Compare the hold time and the taken fraction with one `row` of hold_times.csv."""
    name = "{keepers}v{takers} {field_m} m {perception} {policy}".format(**row)
    if float(row["min_dash_power"]):
        name += ", backward dashes"
    policy = row["policy"]
    is_probe = policy.startswith("probe")
    if is_probe and not (directory / f"probes/{policy}.npz").exists():
        return CheckResult(name, f"probes/{policy}.npz does not exist", None)
    task = TaskConfig(
        keepers=int(row["keepers"]),
        takers=int(row["takers"]),
        field=float(row["field_m"]),
        perception=row["perception"],
        min_dash_power=float(row["min_dash_power"]),
    )
    is_exact = task.perception == "exact"
    is_always_hold = policy == "hold" and is_exact
    if is_always_hold:
        episode_count = ALWAYS_HOLD_EPISODE_COUNT
    episode_range = EpisodeRange(derive_key(0), 0, episode_count, MAX_CYCLES)
    results = run_episodes(task, load_reference_profile(directory, policy), episode_range)
    score = HoldTimeSummary.from_episodes(
        results, MAX_CYCLES, wall_seconds=1.0, opponent="hand-coded"
    )

    tolerance, taken_tolerance = EXACT_TOLERANCES if is_exact else VISION_TOLERANCES
    statistic, actual = "mean", score.mean_s
    if policy in HEAVY_TAILED_POLICIES and task.perception != "vision":
        statistic, actual, tolerance = "median", score.median_s, WIDE_TOLERANCE
    elif not is_exact and (is_probe or task.min_dash_power):
        tolerance = WIDE_TOLERANCE
    expected, expected_taken = float(row[f"{statistic}_s"]), float(row["taken_fraction"])
    relative_error = actual / expected - 1
    details = f"{statistic} {actual:.2f} s (server {expected:.2f}, {relative_error:+.1%})"
    details += f", taken {score.taken_fraction:.2f} (server {expected_taken:.2f})"
    passed = abs(relative_error) <= tolerance
    passed &= abs(score.taken_fraction - expected_taken) <= taken_tolerance
    if is_always_hold:
        details += f", {score.episodes - results.loss_count} of {score.episodes:,} truncated"
        passed &= results.loss_count == score.episodes
    return CheckResult(name, details, passed)


def run_checks(
    directory: Path, perceptions: tuple[str, ...], episode_count: int
) -> Iterator[CheckResult]:
    """Check the physics, and the decisions and hold times for `perceptions`, where recorded."""
    if (physics_path := directory / "physics_steps.jsonl.gz").exists():
        yield check_physics(physics_path)
    for file in map(DecisionsFile.from_path, sorted(directory.glob("decisions/*.csv.gz"))):
        if file.perception in perceptions:
            yield check_decisions(file)
    if (hold_times_path := directory / "hold_times.csv").exists():
        with hold_times_path.open(encoding="utf-8-sig", newline="") as lines:
            for row in csv.DictReader(lines):
                if row["perception"] in perceptions:
                    yield check_hold_time(directory, row, episode_count)
