"""Messages between teammates: the ball state and the sender's position, received one cycle later.

The prediction step of `belief_update.py` writes each player's outgoing `message_ball`.
"""

from keepaway.envs.jit.decorators import inline_kernel, unlikely
from keepaway.envs.jit.records import Array
from keepaway.envs.rng import sample_index
from keepaway.envs.soccer.geometry import is_within_radius
from keepaway.envs.soccer.perception.belief import BeliefState, get_team_range
from keepaway.envs.soccer.perception.visual_sensor import DETAIL_RANGE, PerceptionState, quantize
from keepaway.envs.soccer.server.world import BALL_MAX_SPEED

# Each number is one of 73 characters, which span the 105 × 68 m pitch or the ball's velocity range.
X_RESOLUTION = 105 / 72
Y_RESOLUTION = 68 / 72
VELOCITY_RESOLUTION = 2 * BALL_MAX_SPEED / 72


@inline_kernel
def receive_message(vision: PerceptionState, beliefs: Array[BeliefState], player: int) -> None:
    """Update `beliefs[player]` from one random teammate's message, as the server delivers one.

    Messages are coarsely quantized, so the ball state is used only if it is more recent than the
    receiver's, and the sender's position only beyond `DETAIL_RANGE`.
    """
    sensor, belief = vision.sensors[player], beliefs[player]
    team_start, team_stop = get_team_range(belief, player)
    sender = team_start + sample_index(vision.rng, team_stop - team_start - 1)
    sender += sender >= player  # skips the receiver, without a branch
    sender_sensor = vision.sensors[sender]
    receiver_position = belief.players[player].position
    if unlikely(sender_sensor.message_update_cycle > sensor.ball_update_cycle):
        ball = sender_sensor.message_ball
        sensor.ball_update_cycle = sender_sensor.message_update_cycle
        belief.ball.position = _quantize_xy(ball.position, X_RESOLUTION, Y_RESOLUTION)
        belief.ball.velocity = _quantize_xy(ball.velocity, VELOCITY_RESOLUTION, VELOCITY_RESOLUTION)
    sender_offset = belief.players[sender].position - receiver_position
    if unlikely(not is_within_radius(sender_offset, DETAIL_RANGE)):
        position = beliefs[sender].players[sender].position
        belief.players[sender].position = _quantize_xy(position, X_RESOLUTION, Y_RESOLUTION)


@inline_kernel
def _quantize_xy(vector: complex, x_resolution: float, y_resolution: float) -> complex:
    return complex(quantize(vector.real, x_resolution), quantize(vector.imag, y_resolution))
