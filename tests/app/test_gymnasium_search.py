"""Policy search in Gymnasium environments."""

import functools
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import keepaway
from keepaway.agents.policies.gymnasium_mlp import GymnasiumMlpPolicy

pytestmark = pytest.mark.usefixtures("disabled_mlflow")

AIMING_SOURCE = """
import gymnasium, numpy as np

class Aiming(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Box(0, 10, (1,))

    def __init__(self, targets):
        self.targets = targets

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.side, {}

    def step(self, action):
        return 1 - self.side, -abs(float(action[0]) - self.targets[self.side]), True, False, {}

gymnasium.register("Aiming-v0", "my_aiming:Aiming", disable_env_checker=True)
"""


def test_search_solves_cart_pole():
    overrides = {"budget.steps": 120_000, "test.episodes": 20}
    result = keepaway.train("gymnasium", overrides=overrides, workers=0)
    assert result.ci95_return[0] > 300 > 30 > result.random.mean_return
    assert keepaway.evaluate(result.run_folder, episodes=20).steps == result.steps


def test_search_runs_user_environment_on_ray():
    Path("my_aiming.py").write_text(AIMING_SOURCE)
    overrides = {"env.id": "my_aiming:Aiming-v0", "env.options.targets": [3, 8]}
    overrides |= {"budget.steps": 16_000, "search.episodes": 10, "network.hidden": 0}
    result = keepaway.train("gymnasium", overrides=overrides, workers=1)
    controller = keepaway.load_controller(result.policy, gymnasium.make("Aiming-v0", targets=[]))
    assert [controller(0)[0], controller(1)[0]] == pytest.approx([3, 8], abs=0.4)
    with pytest.raises(keepaway.InputError, match="never runs code"):
        keepaway.evaluate(result.policy)
    del sys.modules["my_aiming"], gymnasium.registry["Aiming-v0"]


STATEFUL_CONSTRUCTOR = """
    instance_count = 0

    def __init__(self):
        Aiming.instance_count += 1
        self.targets = [float(path.read_text()) for path in TARGET_PATHS]
        with open("log.txt", "a") as log:
            log.write("created")
"""
TARGET_PATHS = """
from pathlib import Path
TARGET_PATHS = [Path(__file__).parent / side / "target.txt" for side in ("left", "right")]
"""


def test_resume_refuses_only_changed_environment(train_without_mlflow, monkeypatch, tmp_path):
    constructor = "\n    def __init__(self, targets):\n        self.targets = targets\n"
    source = TARGET_PATHS + AIMING_SOURCE.replace(constructor, STATEFUL_CONSTRUCTOR)

    def train(source, left_target=3):
        Path("my_aiming.py").write_text(source)
        for side, target in ("left", left_target), ("right", 8):
            Path(side).mkdir(exist_ok=True)
            Path(side, "target.txt").write_text(str(target))
        overrides = {"env.id": "my_aiming:Aiming-v0", "budget.steps": 16_000}
        return train_without_mlflow("gymnasium", overrides=overrides, out="run").mean_return

    def unload_module():
        del sys.modules["my_aiming"], gymnasium.registry["Aiming-v0"]

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("project").mkdir()
    monkeypatch.chdir("project")
    mean_return = train(source)
    assert train(source) == mean_return
    unload_module()
    monkeypatch.chdir((tmp_path / "project").rename(tmp_path / "moved"))
    assert train(source + "# a comment") == mean_return
    with pytest.raises(keepaway.InputError, match=r"env\.id .*content of target\.txt differs"):
        train(source, left_target=4)
    unload_module()
    with pytest.raises(keepaway.InputError, match="code of step differs"):
        train(source.replace("-abs(", "-2 * abs("))
    unload_module()


def test_training_follows_changed_environment_global(train_without_mlflow):
    Path("my_aiming.py").write_text(
        "BONUS = 0\n" + AIMING_SOURCE.replace("-abs(", "BONUS - 0 * abs(")
    )
    overrides = {"env.id": "my_aiming:Aiming-v0", "env.options.targets": [3, 8]}
    train = functools.partial(
        train_without_mlflow, "gymnasium", overrides=overrides | {"budget.steps": 16_000}
    )
    try:
        assert train(out="first").mean_return == 0
        sys.modules["my_aiming"].BONUS = 5
        assert train(out="second").mean_return == 5
        with pytest.raises(keepaway.InputError, match="BONUS was 0 and is now 5"):
            train(out="first")
        metadata_path = Path("first/run.json")
        metadata_path.write_text(
            metadata_path.read_text().replace('BONUS": "0"', 'BONUS": "volatile"')
        )
        for step_count in 17_000, 18_000:
            sys.modules["my_aiming"].BONUS = step_count
            extended = train(out="first", overrides=overrides | {"budget.steps": step_count})
            assert extended.mean_return == step_count
    finally:
        del sys.modules["my_aiming"], gymnasium.registry["Aiming-v0"]


def test_run_past_budget_returns_stored_result(train_without_mlflow):
    overrides = {"env.id": "MountainCar-v0", "budget.steps": 10_000, "test.episodes": 2}
    overrides |= {"search.population": 8, "search.elites": 2}
    first, repeated = (
        train_without_mlflow("gymnasium", overrides=overrides, out="run") for _ in "12"
    )
    assert first.simulated_steps > 10_000
    assert repeated.as_dict() == first.as_dict()


def test_controller_refuses_nan_observation():
    network = GymnasiumMlpPolicy(spaces.Box(-1, 1, (2,)), spaces.Discrete(2), hidden_size=2)
    with pytest.raises(ValueError, match="observation is not finite"):
        network(np.array([0, np.nan]))


def test_network_actions_are_in_composite_space():
    tuple_space = spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[1, 5]), spaces.MultiBinary(3)])
    space = spaces.Dict(
        a=tuple_space, b=spaces.Box(0, np.inf, (2, 2)), c=spaces.Discrete(3, start=-1)
    )
    network = GymnasiumMlpPolicy(space, space, hidden_size=4)
    for seed in range(20):
        network.set_weights(np.random.default_rng(seed).normal(size=network.weight_count))
        assert network(space.sample()) in space


def test_unknown_env_id_error_suggests_name():
    with pytest.raises(keepaway.InputError, match="Did you mean: `CartPole`"):
        keepaway.train("gymnasium", overrides={"env.id": "CartPol-v1"})
