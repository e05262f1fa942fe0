"""`keepaway/Keepaway-v0`, through PettingZoo's parallel and AEC APIs."""

import copy
import functools

import numpy as np
import pettingzoo
import pytest
from gymnasium.error import InvalidAction, ResetNeeded
from helpers import EXAMPLE_POLICY_FILE, evaluate_episodes
from pettingzoo import test as checks

import keepaway
from keepaway.adapters.keepaway_env import KeepawayEnv
from keepaway.replays.raster import Frame

pytestmark = pytest.mark.filterwarnings("error")
ENV_ID = "keepaway/Keepaway-v0"
TASK_5V4 = {"keepers": 5, "takers": 4, "field": 30}
make_parallel_env = functools.partial(pettingzoo.make, "parallel", ENV_ID)
make_aec_env = functools.partial(pettingzoo.make, "aec", ENV_ID)


def select_advised_actions(env):
    return {agent: env.advice(agent) for agent in env.agents}


@pytest.mark.parametrize("taker_policy", ["hand", "agents"])
@pytest.mark.parametrize("task", [{}, TASK_5V4], ids=["3v2", "5v4"])
def test_keepaway_env_passes_pettingzoo_checks(task, taker_policy):
    make_parallel = functools.partial(make_parallel_env, taker_policy=taker_policy, **task)
    make_aec = functools.partial(make_aec_env, taker_policy=taker_policy, **task)
    checks.parallel_api_test(make_parallel(), num_cycles=300)
    checks.api_test(make_aec(), num_cycles=300)
    checks.parallel_seed_test(make_parallel)
    checks.seed_test(make_aec)
    checks.render_test(make_aec)
    checks.state_test(make_aec(), make_parallel(), num_cycles=30)


@pytest.mark.parametrize(
    ("task", "policies"),
    [
        ({}, {}),
        (TASK_5V4, {"taker_policy": "agents"}),
        ({}, {"pass_policy": "random"}),
        ({}, {"get_open": "random", "taker_policy": f"{EXAMPLE_POLICY_FILE}:one_marks"}),
        ({}, {"pass_policy": "hold", "get_open": "hand", "taker_policy": "agents"}),
    ],
)
def test_parallel_env_matches_evaluate(task, policies):
    env = make_parallel_env(cap_s=15, **task, **policies)
    actual = []
    for seed in [4, *[None] * 19]:
        env.reset(seed=seed)
        cycles = 0
        agent = env.possible_agents[-1]
        while env.agents:
            _, rewards, terminated, truncated, infos = env.step(select_advised_actions(env))
            cycles += rewards[agent] * (1 if agent.startswith("keeper") else -1)
        outcome = infos[agent]["outcome"]
        assert terminated[agent] == (outcome != "truncated")
        assert truncated[agent] == (outcome == "truncated")
        actual.append((cycles, outcome))
    fixed_policies = {name: policy for name, policy in policies.items() if policy != "agents"}
    overrides = {"task": task, "test.cap_s": 15}
    assert actual == evaluate_episodes(episodes=20, seed=4, overrides=overrides, **fixed_policies)


def test_aec_env_matches_evaluate():
    env = make_aec_env()
    cycles = 0
    env.reset(seed=4, options={"episode": 2})
    for agent in env.agent_iter():
        _, reward, terminated, truncated, _ = env.last()
        cycles += reward * (agent == "keeper_1")
        env.step(None if terminated or truncated else env.advice(agent))
    assert cycles == evaluate_episodes(episodes=3, seed=4)[2][0]


def test_observation_and_state_layouts_match_manual():
    env = make_parallel_env(taker_policy="agents")
    trajectory = keepaway.trajectory(seed=1)
    observations, infos = env.reset(seed=1)
    for cycle, positions in enumerate(trajectory.position[:-1]):
        assert env.state()[6:].reshape(5, 9)[:, :2] == pytest.approx(positions)
        for player, agent in enumerate(env.agents):
            observation = observations[agent]
            by_distance = np.argsort(np.hypot(*(positions - positions[player]).T))
            keepers, takers = by_distance[by_distance < 3], by_distance[by_distance >= 3]
            order = [*keepers, *takers] if player < 3 else [*takers, 0, 1, 2]
            assert observation[4:6] == pytest.approx(trajectory.ball_position[cycle])
            assert observation[10:40].reshape(5, 6)[:, :2] == pytest.approx(positions[order])
            decision = ["none", "pass", "get_open", "taker"].index(infos[agent]["decision"])
            assert observation[:4].tolist() == np.eye(4)[decision].tolist()
            legal_actions = [range(28, 29), range(3), range(3, 28), range(29, 33)][decision]
            assert np.flatnonzero(infos[agent]["action_mask"]).tolist() == list(legal_actions)
            assert observation[40] == pytest.approx(np.hypot(*positions[player]) * (decision == 1))
        observations, *_, infos = env.step(select_advised_actions(env))


def test_aec_env_restores_state_saved_within_a_cycle():
    def finish_episode(env):
        for agent in env.agent_iter():
            env.step(None if env.terminations[agent] else env.advice(agent, get_open="random"))
        return env.state().tolist()

    first, second = make_aec_env(), make_aec_env()
    first.reset()
    for agent in first.agent_iter(31):
        first.step(first.advice(agent))
    second.restore_state(first.save_state())
    third = copy.deepcopy(first)
    assert finish_episode(first) == finish_episode(second) == finish_episode(third)


def test_parallel_env_rejects_invalid_calls():
    env = make_parallel_env()
    with pytest.raises(ResetNeeded):
        env.step({})
    env.reset(seed=0)
    valid_actions = select_advised_actions(env)
    initial_state = env.state()
    open_keeper = next(agent for agent, action in valid_actions.items() if action < 28)
    for action in 0, 28, 99, 4.0, None:
        with pytest.raises(InvalidAction, match=f"illegal for {open_keeper}.*allows 3 to 27"):
            env.step(valid_actions | {open_keeper: action})
    with pytest.raises(InvalidAction, match="agent='taker_0' must be one of"):
        env.step(valid_actions | {"taker_0": 0})
    assert (env.state() == initial_state).all()
    with pytest.raises(keepaway.InputError, match='must be "agents"'):
        make_parallel_env(pass_policy="hand", get_open="hand")


def test_frame_labels_the_third_hand_coded_taker_as_marking():
    env = KeepawayEnv(keepers=4, takers=3, field=25)
    env.reset(seed=0)
    env.step({agent: env.advice(agent) for agent in env.agents})
    taker_roles = Frame.from_game(env._batch.games[0]).roles[4:]
    assert sorted(taker_roles) == ["intercept", "intercept", "mark"]
