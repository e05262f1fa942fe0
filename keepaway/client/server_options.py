"""Deriving the task from the server's options, and comparing them with the simulator's."""

from collections.abc import Collection, Iterator, Mapping

from keepaway.envs.soccer.config import PERCEPTIONS, TaskConfig
from keepaway.errors import InputError, ServerError
from keepaway.settings.loading import validate_settings

# The options that must be enabled, each with the effect of disabling it.
_REQUIRED_OPTIONS = {
    "keepaway": "is not in keepaway mode",
    "fullstate_l": "sends the keepers no fullstate messages",
}
# The benchmark's options, and the server's defaults for every other option that affects the game.
_SIMULATED_OPTIONS = {
    **{"half_time": -1, "use_offside": 0, "forbid_kick_off_offside": 0, "visible_angle": 360},
    **{"quantize_step": 0.1, "quantize_step_l": 0.01, "send_step": 150, "hear_max": 1},
    **{"ball_size": 0.085, "ball_decay": 0.94, "ball_rand": 0.05, "ball_speed_max": 3},
    **{"ball_accel_max": 2.7, "ball_stuck_area": 3, "drop_ball_time": 100, "wind_force": 0},
    **{"player_size": 0.3, "player_decay": 0.4, "player_rand": 0.1, "player_speed_max": 1.05},
    **{"player_accel_max": 1, "inertia_moment": 5, "maxmoment": 180, "minmoment": -180},
    **{"dash_power_rate": 0.006, "max_dash_power": 100, "team_actuator_noise": 0},
    **{"slowness_on_top_for_left_team": 1, "slowness_on_top_for_right_team": 1},
    **{"kick_power_rate": 0.027, "kick_rand": 0.1, "kickable_margin": 0.7, "maxpower": 100},
    **{"stamina_inc_max": 3500, "stamina_max": 8000, "stamina_capacity": 130_600},
    **{"extra_stamina": 50, "recover_dec": 0.002, "recover_dec_thr": 0.3, "recover_min": 0.5},
    **{"effort_dec": 0.005, "effort_dec_thr": 0.3, "effort_inc": 0.01, "effort_inc_thr": 0.6},
    **{"effort_min": 0.6, "effort_init": 1, "recover_init": 1},
}
_OPTION_BY_TASK_KEY = {"field": "keepaway_length", "min_dash_power": "min_dash_power"}
_PERCEPTION_HINT = " (external takers have vision unless server::fullstate_r=1)"


def resolve_server_task(
    options: Mapping[str, float],
    requested_task: TaskConfig,
    override_keys: Collection[str],
    with_takers: bool,
) -> TaskConfig:
    """Return `requested_task` with the values that the server's `options` determine.

    Raises `InputError` if that changes one of `override_keys`, the dotted keys that the user set.
    """
    for name in *_REQUIRED_OPTIONS, *_OPTION_BY_TASK_KEY.values(), "keepaway_width", "fullstate_r":
        if name not in options:
            raise ServerError(f"the server_param message is malformed: it lacks {name}")
    for name, effect in _REQUIRED_OPTIONS.items():
        if not options[name]:
            raise ServerError(f"the server {effect}; start it with server::{name}=1")
    length, width = options["keepaway_length"], options["keepaway_width"]
    if length != width:
        raise ServerError(
            f"server::keepaway_length={length:g} and server::keepaway_width={width:g} must be equal"
        )
    keeper_vision, taker_vision = PERCEPTIONS[requested_task.perception]
    vision = keeper_vision, taker_vision if with_takers else not options["fullstate_r"]
    values: dict[str, object] = {key: options[name] for key, name in _OPTION_BY_TASK_KEY.items()}
    values["perception"] = next(name for name, flags in PERCEPTIONS.items() if flags == vision)
    values["takers_tire"] = True
    for key, value in values.items():
        if f"task.{key}" in override_keys and (requested := getattr(requested_task, key)) != value:
            hint = _PERCEPTION_HINT if key == "perception" else ""
            raise InputError(f"task.{key}={requested} must match the server's value, {value}{hint}")
    try:
        return validate_settings(TaskConfig, requested_task.model_dump() | values)
    except InputError as error:
        raise ServerError(f"the server's task is not supported: {error}") from None


def describe_mismatches(
    options: Mapping[str, float], requested_task: TaskConfig, server_task: TaskConfig
) -> Iterator[str]:
    """Yield a warning for each value that can make the score differ from the simulator's."""
    for key in _OPTION_BY_TASK_KEY:
        if (requested := getattr(requested_task, key)) != (actual := getattr(server_task, key)):
            yield f"using the server's task.{key}={actual:g} instead of {requested:g}"
    for name, expected in _SIMULATED_OPTIONS.items():
        if options.get(name, expected) != expected:
            yield f"server::{name}={options[name]:g} differs from the benchmark's {expected:g}"
