"""`keepaway/Pass-v0`, as a single and as a vector environment."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.error import InvalidAction, ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from helpers import EXAMPLE_POLICY_FILE, evaluate_episodes

import keepaway
from keepaway import toolkit

pytestmark = pytest.mark.filterwarnings("error")
ENV_ID = "keepaway/Pass-v0"
TASK_5V4 = {"keepers": 5, "takers": 4, "field": 30}


def select_hand_coded_action(features):
    """Return the hand-coded Pass action, computed from the classic 3v2 features."""
    scores = [90, *(4 * features[9:11] + features[11:13])]
    return 0 if features[3] > 5 else int(np.argmax(scores))


def run_episode(env, policy, seed=None):
    observation, _ = env.reset(seed=seed)
    cycles = 0
    info = {}
    while "outcome" not in info:
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        assert reward == info["duration"]
        assert observation in env.observation_space
        cycles += reward
    assert truncated == (info["outcome"] == "truncated")
    assert terminated == (not truncated)
    return cycles, info["outcome"]


@pytest.mark.parametrize("task", [{}, TASK_5V4], ids=["3v2", "5v4"])
def test_pass_env_passes_gymnasium_checks(task):
    check_env(gymnasium.make(ENV_ID, render_mode="rgb_array", **task).unwrapped)


def test_pass_env_matches_evaluate_with_hand_coded_policy():
    env = gymnasium.make(ENV_ID, cap_s=20)
    actual = [run_episode(env, select_hand_coded_action, seed) for seed in [7, *[None] * 99]]
    assert actual == evaluate_episodes(episodes=100, seed=7, overrides={"test.cap_s": 20})
    assert {outcome for _, outcome in actual} == {"taken", "out", "truncated"}


@pytest.mark.parametrize("cap_s", [0.2, 60])  # 0.2 s ends before the first decision.
def test_pass_env_matches_evaluate_with_advice_in_5v4(cap_s):
    env = gymnasium.make(ENV_ID, get_open="random", cap_s=cap_s, **TASK_5V4)
    actual = [
        run_episode(env, lambda _: env.unwrapped.advice(), seed) for seed in [3, *[None] * 19]
    ]
    overrides = {"task": TASK_5V4, "test.cap_s": cap_s}
    assert actual == evaluate_episodes(episodes=20, seed=3, get_open="random", overrides=overrides)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_vector_env_matches_sync_vector_env(mode):
    actual_env = gymnasium.make_vec(ENV_ID, 5, autoreset_mode=mode, cap_s=5)
    expected_env = gymnasium.make_vec(ENV_ID, 5, "sync", {"autoreset_mode": mode}, cap_s=5)
    assert type(actual_env).__name__ == "PassVectorEnv"
    assert data_equivalence(actual_env.reset(seed=2), expected_env.reset(seed=2), exact=True)
    actual_env.action_space.seed(0)
    end_counts = np.zeros(2)
    for _ in range(200):
        actions = actual_env.action_space.sample()
        result = actual_env.step(actions)
        assert data_equivalence(result, expected_env.step(actions), exact=True)
        end_counts += result[2].sum(), result[3].sum()
        if mode == AutoresetMode.DISABLED and (done := result[2] | result[3]).any():
            with pytest.raises(ResetNeeded):
                actual_env.step(actions)
            reset_results = [
                env.reset(options={"reset_mask": done}) for env in (actual_env, expected_env)
            ]
            assert data_equivalence(*reset_results, exact=True)
    assert end_counts.all()


def test_vector_env_restores_state_saved_by_another_instance():
    first, second = (gymnasium.make_vec(ENV_ID, 3, get_open="random") for _ in range(2))
    first.reset()
    observations = first.step([1, 0, 2])[0]
    state = pickle.loads(pickle.dumps(first.save_state()))
    expected = [first.step([1, 1, 0]) for _ in range(60)]
    for _ in range(2):
        assert (second.restore_state(state)[0] == observations).all()
        assert data_equivalence([second.step([1, 1, 0]) for _ in range(60)], expected, exact=True)
    with pytest.raises(keepaway.InputError, match="state was saved from 3"):
        gymnasium.make(ENV_ID).unwrapped.restore_state(state)


@pytest.mark.parametrize("copy_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_pass_env_copy_continues_independently(copy_env):
    env = gymnasium.make(ENV_ID, get_open="random")
    env.reset(seed=1)
    env.step(0)
    env_copy = copy_env(env)
    env_copy.unwrapped.advice("random")  # Must not change the state.
    assert [env.step(1)[1] for _ in range(3)] == [env_copy.step(1)[1] for _ in range(3)]
    expected = run_episode(env, select_hand_coded_action)
    assert run_episode(env_copy, select_hand_coded_action) == expected
    with pytest.raises(keepaway.InputError, match="a limit of 10 cycles"):
        gymnasium.make(ENV_ID, cap_s=1).unwrapped.restore_state(env.unwrapped.save_state())


def test_user_reward_reads_features_before_and_after_transition():
    def compute_shaped_reward(transition):
        after = toolkit.pass_features(transition.after)
        return after[3] - toolkit.pass_features(transition.before)[3]

    env = gymnasium.make(ENV_ID, reward=compute_shaped_reward)
    before, _ = env.reset(seed=0)
    after, reward, *_ = env.step(0)
    assert reward == pytest.approx(after[3] - before[3]) != 0


def test_pass_env_applies_user_features_and_reward():
    custom_env = gymnasium.make(
        ENV_ID,
        features=f"{EXAMPLE_POLICY_FILE}:few_features",
        reward=f"{EXAMPLE_POLICY_FILE}:time_less_losses",
    )
    default_env = gymnasium.make(ENV_ID)
    for env in custom_env, default_env:
        env.reset(seed=1)
        env.step(0)  # This step includes the cycles before the first decision.
    terminated = False
    while not terminated:
        custom_features, shaped_reward, *_ = custom_env.step(1)
        features, cycles, terminated, *_ = default_env.step(1)
        assert custom_features == pytest.approx(features[[3, 11, 12]])
        assert shaped_reward == cycles - 50 * terminated


def test_pass_env_rejects_invalid_calls():
    env = gymnasium.make(ENV_ID).unwrapped
    with pytest.raises(ResetNeeded):
        env.step(0)
    env.reset()
    for action in 3, -1, 1.0, None, "hold", np.array([1, 2]):
        with pytest.raises(InvalidAction, match="0 holds, and 1 to 2 pass"):
            env.step(action)
    vector_env = gymnasium.make_vec(ENV_ID, 2)
    vector_env.reset()
    for actions in [0, 3], [0], [0.0, 1.0]:
        with pytest.raises(InvalidAction):
            vector_env.step(actions)
    with pytest.raises(keepaway.InputError, match="did you mean keepers"):
        gymnasium.make(ENV_ID, keeper=4)
