import json
import pickle
import sys
from pathlib import Path

import numpy as np
from helpers import REFERENCE, run_command
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import load_reference_profile

from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.rollouts.cpu import run_episodes
from keepaway.agents.rollouts.plan import EpisodeRange
from keepaway.envs.interface import Outcome
from keepaway.envs.soccer.config import TaskConfig

TASKS = st.builds(
    TaskConfig,
    keepers=st.integers(3, 11),
    takers=st.integers(2, 10),
    field=st.floats(10, 60),
    min_dash_power=st.sampled_from([0.0, -100.0]),
)
PROFILES = st.builds(
    PolicyProfile, st.sampled_from(["hold", "random", "hand"]), st.sampled_from(["random", "hand"])
)
UNCOMPILED_PROGRAM = """
import pickle
from keepaway.agents.rollouts.cpu import run_episodes

with open("calls.pickle", "rb") as file:
    print([run_episodes(*arguments).cycles.tolist() for arguments in pickle.load(file)])
"""


def run_hand_coded(**limits):
    return run_episodes(TaskConfig(), PolicyProfile(), EpisodeRange(5, 0, 200, **limits))


@settings(max_examples=60)
@given(TASKS, PROFILES, st.integers(0, 2**63 - 1))
def test_episode_does_not_depend_on_earlier_episodes(task, profile, rng_key):
    episodes = EpisodeRange(rng_key, first_episode=0, episode_count=4, max_episode_steps=500)
    results = run_episodes(task, profile, episodes)
    last = run_episodes(task, profile, episodes._replace(first_episode=3, episode_count=1))
    assert (last.cycles[0], last.outcomes[0]) == (results.cycles[3], results.outcomes[3])
    assert set(results.outcomes) <= {Outcome.TAKEN, Outcome.OUT, Outcome.TRUNCATED}
    assert ((results.cycles >= 1) & (results.cycles <= 500)).all()


def test_max_episode_steps_only_truncates():
    full = run_hand_coded(max_episode_steps=36_000)
    capped = run_hand_coded(max_episode_steps=100)
    assert 20 < capped.loss_count < 180
    assert (capped.cycles == np.minimum(full.cycles, 100)).all()
    assert (capped.outcomes == np.where(full.cycles > 100, Outcome.TRUNCATED, full.outcomes)).all()


def test_rollout_stops_at_step_budget():
    results = run_hand_coded(max_episode_steps=36_000, step_budget=1000)
    assert results.total_cycles == 1000
    assert results.loss_count == len(results.cycles) - 1


def test_uncompiled_code_matches_compiled_episodes():
    profiles = [load_reference_profile(REFERENCE, name) for name in ("hand", "random", "probe-b")]
    calls = [(TaskConfig(), profile, EpisodeRange(2, 0, 3, 250)) for profile in profiles]
    Path("calls.pickle").write_bytes(pickle.dumps(calls))
    process = run_command(sys.executable, "-c", UNCOMPILED_PROGRAM, NUMBA_DISABLE_JIT="1")
    assert process.stderr == ""
    assert json.loads(process.stdout) == [run_episodes(*each).cycles.tolist() for each in calls]
