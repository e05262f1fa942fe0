"""Registration of the environment ids with Gymnasium and PettingZoo.

Import hooks defer it, because importing either library here would slow down every command.
"""

from typing import Any

from wrapt import register_post_import_hook


def register_environments() -> None:
    register_post_import_hook(_register_with_gymnasium, "gymnasium")
    register_post_import_hook(_register_with_pettingzoo, "pettingzoo")


def _register_with_gymnasium(gymnasium: Any) -> None:
    gymnasium.register(
        "keepaway/Pass-v0",
        entry_point="keepaway.adapters.pass_env:PassEnv",
        vector_entry_point="keepaway.adapters.pass_env:PassVectorEnv",
    )
    gymnasium.register(
        "keepaway/GridWorld-v0", entry_point="keepaway.adapters.grid_env:GridWorldEnv"
    )


def _register_with_pettingzoo(pettingzoo: Any) -> None:
    for api, name in ("parallel", "KeepawayEnv"), ("aec", "KeepawayAECEnv"):
        pettingzoo.register(api, "keepaway/Keepaway-v0", f"keepaway.adapters.keepaway_env:{name}")
