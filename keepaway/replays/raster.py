"""Headless rendering of the field, for GIFs and for the environments' `rgb_array`."""

import cmath
import functools
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from keepaway.agents.rollouts.recording import Trajectory
from keepaway.envs.interface import OUTCOME_NAMES
from keepaway.envs.soccer.players.roles import ROLE_NAMES, Decision, Role
from keepaway.envs.soccer.server.world import CYCLES_PER_SECOND, KICKABLE_DISTANCE
from keepaway.envs.soccer.state import GameState

FRAME_PIXELS = 400  # Width and height.
MAX_GIF_CYCLES = 3000  # Pillow holds every frame in memory.
_SUPERSAMPLING = 2  # Pillow does not antialias shapes, so frames are drawn larger and reduced.
_BACKGROUND_COLOR, _FIELD_COLOR = (23, 77, 49), (31, 102, 64)
_KEEPER_COLOR, _TAKER_COLOR = (94, 194, 255), (255, 138, 92)
_WHITE, _DARK_COLOR = (255, 255, 255), (8, 19, 26)
_OUTCOME_LABELS = {"playing": "", "taken": "taken", "out": "out", "truncated": "stopped at the cap"}
_CROWDED_PLAYER_COUNT = 9  # With more players, fewer roles are labeled to avoid overlaps.
_TRAIL_CYCLES = 8
_LAST_FRAME_MS = 2000
_HEADING_TRIANGLE = 0.6 + 0.8j, 1.6, 0.6 - 0.8j  # In player radii, for a body direction of +x.

_load_font = functools.cache(ImageFont.load_default)


class BeliefOverlay(NamedTuple):
    """One observer's estimates of the ball's and the players' positions."""

    observer: str
    ball: complex
    positions: Sequence[complex]


class Frame(NamedTuple):
    """The content of one image. Positions are in meters, and bodies are unit vectors."""

    field_size: float
    keeper_count: int
    cycle: int
    outcome: str
    ball_trail: Sequence[complex]  # Ends at the current position.
    positions: Sequence[complex]
    bodies: Sequence[complex]
    roles: Sequence[str]
    belief: BeliefOverlay | None = None

    @classmethod
    def from_game(cls, game: GameState) -> Self:
        world, referee = game.world, game.referee
        players = world.players[: world.player_count]
        control_states = game.control_states[: world.player_count]
        # Until its pending decision is resolved, a taker is shown with its previous action.
        is_marking = (control_states["decision"] == Decision.TAKER) & (control_states["action"] > 0)
        role_values = np.where(is_marking, Role.MARK, control_states["role"])
        roles = [ROLE_NAMES[role] for role in role_values]
        status = world.field_size, world.keeper_count, referee.cycle, OUTCOME_NAMES[referee.outcome]
        poses = list(players["position"]), list(players["body"])
        return cls(*status, [world.ball.position], *poses, roles)


def render_frame(frame: Frame) -> Image.Image:
    """Draw `frame` with x to the right and y downward, as the server's monitor does."""
    size = FRAME_PIXELS * _SUPERSAMPLING
    scale = size / (1.2 * frame.field_size)  # Pixels per meter.
    radius = size / 50  # Of a player, in pixels.
    image = Image.new("RGB", (size, size), _BACKGROUND_COLOR)
    draw = ImageDraw.Draw(image, "RGBA")

    def to_pixel(position: complex, offset: complex = 0j) -> tuple[float, float]:
        """Convert a position in meters, plus an offset in pixels, to image coordinates."""
        x = position.real * scale + offset.real + size / 2
        return x, position.imag * scale + offset.imag + size / 2

    def draw_text(xy: tuple[float, float], text: str, height: float, fill: tuple[int, ...]) -> None:
        mask = _render_text(text, round(height))
        draw.bitmap((round(xy[0] - mask.width / 2), round(xy[1] - mask.height / 2)), mask, fill)

    corner = (1 + 1j) * frame.field_size / 2
    draw.rectangle([to_pixel(-corner), to_pixel(corner)], _FIELD_COLOR, _WHITE, _SUPERSAMPLING)
    trail = [to_pixel(position) for position in frame.ball_trail]
    draw.line(trail, (*_WHITE, 110), width=2 * _SUPERSAMPLING)
    for player, (position, body) in enumerate(zip(frame.positions, frame.bodies, strict=True)):
        is_keeper = player < frame.keeper_count
        color = _KEEPER_COLOR if is_keeper else _TAKER_COLOR
        center = to_pixel(position)
        draw.circle(center, KICKABLE_DISTANCE * scale, (*color, 46))
        triangle = [to_pixel(position, body * radius * vertex) for vertex in _HEADING_TRIANGLE]
        draw.polygon(triangle, color)
        draw.circle(center, radius, color)
        team_index = player if is_keeper else player - frame.keeper_count
        draw_text(center, str(team_index), 1.4 * radius, _DARK_COLOR)
        role = frame.roles[player]
        if len(frame.roles) > _CROWDED_PLAYER_COUNT:
            has_label = is_keeper and role != "get open"
        else:
            has_label = is_keeper or role != "intercept"
        if has_label:
            offsets = ((neighbor - position) * scale for neighbor in frame.positions)
            is_blocked = any(offset.imag > 0 and abs(offset) < 5 * radius for offset in offsets)
            label_offset = (-2.3j if is_blocked else 2.3j) * radius  # Above or below the player.
            draw_text(to_pixel(position, label_offset), role, 1.3 * radius, _WHITE)
    draw.circle(trail[-1], 0.5 * radius, _WHITE, _DARK_COLOR, width=_SUPERSAMPLING)
    if frame.belief is not None:
        for player, position in enumerate(frame.belief.positions):
            color = _KEEPER_COLOR if player < frame.keeper_count else _TAKER_COLOR
            draw.circle(to_pixel(position), 1.2 * radius, None, color, width=_SUPERSAMPLING)
        draw.circle(to_pixel(frame.belief.ball), 0.8 * radius, None, _WHITE, width=_SUPERSAMPLING)
        legend = f"rings: what {frame.belief.observer} believes"
        draw_text((size / 2, size - size / 24), legend, 1.6 * radius, _WHITE)
    caption = f"{frame.cycle / CYCLES_PER_SECOND:.1f} s   {_OUTCOME_LABELS[frame.outcome]}".strip()
    draw_text((size / 2, size / 24), caption, 1.9 * radius, _WHITE)
    return image.reduce(_SUPERSAMPLING)


def render_gif(trajectory: Trajectory, observer: str | None = None) -> bytes:
    """Return a real-time GIF with one frame per state, showing any `observer`'s beliefs."""
    frames = list(_generate_frames(trajectory, observer))
    # A palette shared by all frames keeps the file small.
    palette = render_frame(frames[-1]).quantize(64, Image.Quantize.FASTOCTREE)
    images = (
        render_frame(frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames
    )
    durations = [1000 // CYCLES_PER_SECOND] * (len(frames) - 1) + [_LAST_FRAME_MS]
    buffer = io.BytesIO()
    next(images).save(buffer, "GIF", append_images=images, duration=durations, loop=0)
    return buffer.getvalue()


def _generate_frames(trajectory: Trajectory, observer: str | None) -> Iterator[Frame]:
    last_row = len(trajectory.role)
    ball, positions = trajectory.ball_position @ [1, 1j], trajectory.position @ [1, 1j]
    for row in range(last_row + 1):
        yield Frame(
            field_size=trajectory.task.field,
            keeper_count=trajectory.task.keepers,
            cycle=trajectory.first_cycle + row,
            outcome=trajectory.outcome if row == last_row else "playing",
            ball_trail=list(ball[max(0, row - _TRAIL_CYCLES) : row + 1]),
            positions=list(positions[row]),
            bodies=[cmath.rect(1, angle) for angle in np.radians(trajectory.body[row])],
            roles=[ROLE_NAMES[role] for role in trajectory.role[min(row, last_row - 1)]],
            belief=None if observer is None else _make_belief_overlay(trajectory, row, observer),
        )


def _make_belief_overlay(trajectory: Trajectory, row: int, observer: str) -> BeliefOverlay:
    index = row, trajectory.observers.index(observer)
    ball, positions = trajectory.believed_ball[index], trajectory.believed_position[index]
    return BeliefOverlay(observer, complex(*ball), list(positions @ [1, 1j]))


@functools.lru_cache(maxsize=256)
def _render_text(text: str, font_size: int) -> Image.Image:
    """Return `text` as a mask. It is cached because text is slower than all the other drawing."""
    font = _load_font(font_size)
    mask = Image.new("L", (round(font.getlength(text)) + 4, 2 * font_size))
    ImageDraw.Draw(mask).text((mask.width / 2, font_size), text, 255, font, anchor="mm")
    return mask
