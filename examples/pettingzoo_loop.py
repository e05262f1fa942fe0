"""Random keepers, through PettingZoo's parallel API.

python examples/pettingzoo_loop.py
"""

import pettingzoo

import keepaway  # noqa: F401 (importing it registers the environment)

env = pettingzoo.make("parallel", "keepaway/Keepaway-v0", keepers=4, takers=3, field=25)
for episode in range(3):
    observations, infos = env.reset(seed=episode)
    cycles = 0
    while env.agents:
        masks = {agent: infos[agent]["action_mask"] for agent in env.agents}
        actions = {agent: env.action_space(agent).sample(mask) for agent, mask in masks.items()}
        observations, rewards, terminations, truncations, infos = env.step(actions)
        cycles += rewards["keeper_0"]
    print(f"{infos['keeper_0']['outcome']} after {cycles / 10:.1f} s")
