"""Workloads for `speed.py` that use the public API."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pettingzoo

import keepaway

Workload = Callable[[], int]  # Runs once, and returns the simulated cycle or step count.

EXAMPLE_POLICY_FILE = Path(__file__).parent.parent / "examples" / "custom_policy.py"
STORED_RUN = Path(__file__).parent.parent / "tests" / "stored" / "run-format-1"


def make_interface_workloads() -> dict[str, Workload]:
    user_pass = {"pass_policy": f"{EXAMPLE_POLICY_FILE}:hand_coded_pass"}
    user_get_open = {"get_open": f"{EXAMPLE_POLICY_FILE}:hand_coded_get_open"}
    return {
        "evaluate": make_evaluate_workload(),
        "evaluate, user Pass": make_evaluate_workload(**user_pass),
        "evaluate, user GetOpen": make_evaluate_workload(**user_get_open),
        "evaluate, user Pass and GetOpen": make_evaluate_workload(**user_pass, **user_get_open),
        "Evaluator, 4 vectors × 1 episode": make_evaluator_workload(4, 1),
        "Evaluator, 1,024 vectors × 1 episode": make_evaluator_workload(1024, 1),
        "Evaluator, 32 vectors × 100 episodes": make_evaluator_workload(32, 100),
        "replay, as a page": make_replay_workload(".html"),
        "replay, as a GIF": make_replay_workload(".gif"),
        "Pass-v0, one game": make_pass_env_workload(),
        "Pass-v0, 256 games": make_vector_env_workload(256),
        "Keepaway-v0, parallel": make_parallel_env_workload(
            pettingzoo.make("parallel", "keepaway/Keepaway-v0"), 20_000
        ),
    }


def make_evaluate_workload(**policies: Any) -> Workload:
    options = {"episodes": 3000, "workers": 0, "progress": False}
    return lambda: keepaway.evaluate(**options, **policies).cycles


def select_hand_coded_passes(features: Any) -> Any:
    """Return the hand-coded Pass actions for 3v2 features of shape [game, feature]."""
    scores = 4 * features[:, 9:11] + features[:, 11:13]
    nearer, farther = scores.T
    should_pass = (features[:, 3] <= 5) & (np.maximum(nearer, farther) > 90)
    return should_pass * (1 + (farther > nearer))


def make_pass_env_workload() -> Workload:
    env = gymnasium.make("keepaway/Pass-v0")

    def run() -> int:
        features = env.reset(seed=0)[0].tolist()
        cycles = 0
        for _ in range(20_000):
            scores = [90, 4 * features[9] + features[11], 4 * features[10] + features[12]]
            action = 0 if features[3] > 5 else scores.index(max(scores))
            observation, _, terminated, truncated, info = env.step(action)
            features = (env.reset()[0] if terminated or truncated else observation).tolist()
            cycles += info["duration"]
        return cycles

    return run


def make_vector_env_workload(env_count: int) -> Workload:
    envs = gymnasium.make_vec("keepaway/Pass-v0", env_count)

    def run() -> int:
        features = envs.reset(seed=0)[0]
        cycles = 0
        for _ in range(500):
            features, rewards, *_ = envs.step(select_hand_coded_passes(features))
            cycles += int(rewards.sum())
        return cycles

    return run


def make_parallel_env_workload(env: Any, step_count: int) -> Workload:
    """Step a PettingZoo parallel environment with actions from its spaces' `sample`."""
    get_sampler = functools.cache(lambda agent: env.action_space(agent).sample)

    def run() -> int:
        env.reset(seed=0)
        for _ in range(step_count):
            env.step({agent: get_sampler(agent)() for agent in env.agents})
            if not env.agents:
                env.reset()
        return step_count

    return run


def make_evaluator_workload(vector_count: int, episode_count: int) -> Workload:
    evaluator = keepaway.Evaluator(workers=0)
    weights = np.random.default_rng(0).normal(size=(vector_count, evaluator.size))

    def run() -> int:
        initial_cycles = evaluator.cycles
        while evaluator.cycles < initial_cycles + 200_000:
            evaluator(weights, episode_count)
        return evaluator.cycles - initial_cycles

    return run


def make_replay_workload(suffix: str) -> Workload:
    """Render an episode of about a minute to a file with this `suffix`."""

    def run() -> int:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, f"replay{suffix}")
            return keepaway.replay(STORED_RUN, episode=episode, out=path, progress=False).cycles

    recordings = (keepaway.trajectory(STORED_RUN, episode=index) for index in range(100))
    episode = next(recording.episode for recording in recordings if 500 < recording.cycles < 800)
    return run
