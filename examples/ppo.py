"""Training the Pass policy with Stable-Baselines3's PPO.

pip install stable-baselines3 && python examples/ppo.py
"""

import gymnasium
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import keepaway

TEST_SEED = 1000  # The training environments use seeds 0 to 15, so the test episodes are held out.

train_envs = VecNormalize(make_vec_env("keepaway/Pass-v0", n_envs=16, seed=0))
model = PPO("MlpPolicy", train_envs, n_steps=256, batch_size=512, seed=0, device="cpu")
model.learn(500_000)

env = gymnasium.make("keepaway/Pass-v0")
hold_times = []
for episode in range(1000):
    observation, _ = env.reset(seed=TEST_SEED, options={"episode": episode})
    cycles = 0
    is_done = False
    while not is_done:
        action, _ = model.predict(train_envs.normalize_obs(observation), deterministic=True)
        observation, reward, terminated, truncated, _ = env.step(action)
        cycles += reward
        is_done = terminated or truncated
    hold_times.append(cycles / 10)

margin = 1.96 * np.std(hold_times, ddof=1) / len(hold_times) ** 0.5
print(f"PPO: mean {np.mean(hold_times):.1f} ± {margin:.1f} s")
print("Random Pass,", keepaway.evaluate(pass_policy="random", seed=TEST_SEED))
