"""Other multiagent simulators, for `speed.py`. None is a dependency or simulates Keepaway."""

import contextlib
import importlib.util
import io
import os
from typing import Any

from interfaces import Workload, make_parallel_env_workload

PEER_STEPS = 2**18


def make_peer_workloads() -> dict[str, Workload]:
    """Return workloads for the installed peers, with several batch sizes to find the fastest."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    factories = {
        "jaxmarl": lambda: {
            f"JaxMARL simple tag, {size} games": make_jaxmarl_workload(size)
            for size in (256, 1024, 4096)
        },
        "vmas": lambda: {
            f"VMAS football 3v2, {size} games": make_vmas_workload(size) for size in (1024, 8192)
        },
        "mpe2": lambda: {"mpe2 simple tag": make_mpe2_workload()},
    }
    workloads = {}
    for package, factory in factories.items():
        if importlib.util.find_spec(package):
            workloads |= factory()
        else:
            print(f"{package} is not installed, so it is skipped.")
    return workloads


def make_jaxmarl_workload(game_count: int) -> Workload:
    """Run simple tag with 3 + 2 agents, as one jitted rollout with presampled random actions."""
    with contextlib.redirect_stdout(io.StringIO()):
        import jax
        import jaxmarl

    env = jaxmarl.make("MPE_simple_tag_v3", num_adversaries=3, num_good_agents=2)
    rng_key = jax.random.PRNGKey(0)
    step_count = PEER_STEPS // game_count
    initial_carry = jax.vmap(env.reset)(jax.random.split(rng_key, game_count))
    rng_keys = jax.random.split(rng_key, (step_count, game_count))
    random_actions = jax.random.randint(rng_key, (len(env.agents), step_count, game_count), 0, 5)

    def step(carry: Any, inputs: Any) -> tuple[Any, Any]:
        rng_keys, actions = inputs
        observations, state, rewards, _, _ = jax.vmap(env.step)(rng_keys, carry[1], actions)
        return (observations, state), rewards

    rollout = jax.jit(lambda carry, inputs: jax.lax.scan(step, carry, inputs))
    inputs = rng_keys, dict(zip(env.agents, random_actions, strict=True))

    def run() -> int:
        jax.block_until_ready(rollout(initial_carry, inputs))
        return game_count * step_count

    return run


def make_vmas_workload(game_count: int) -> Workload:
    """Run 3v2 football with random actions for all, since its scripted opponents are slow."""
    import torch
    import vmas

    torch.set_num_threads(1)
    team_options = {"n_blue_agents": 3, "n_red_agents": 2, "ai_red_agents": False}
    env = vmas.make_env("football", num_envs=game_count, device="cpu", seed=0, **team_options)
    actions = env.get_random_actions()
    step_count = 2**15 // game_count

    def run() -> int:
        for _ in range(step_count):
            env.step(actions)
        return game_count * step_count

    return run


def make_mpe2_workload() -> Workload:
    from mpe2.simple_tag.simple_tag import parallel_env

    return make_parallel_env_workload(parallel_env(num_adversaries=3, num_good=2), 1000)
