"""MiniGrid's cell encoding and movement actions as plain integers, which numba can compile."""

from minigrid.core.constants import OBJECT_TO_IDX

UNSEEN, EMPTY, WALL, FLOOR, DOOR, KEY, BALL, BOX, GOAL, LAVA, AGENT = (
    OBJECT_TO_IDX[name] for name in ("unseen", "empty", "wall", "floor", "door", "key", "ball", "box", "goal", "lava", "agent")
)
OPEN, CLOSED, LOCKED = range(3)
N_DOOR_STATES = 3
N_COLORS = 6

LEFT, RIGHT, FORWARD = range(3)
N_MOVES = 3

# Scale of the color and position features. A policy then relies on them only if the others do not explain the task.
WEAK_FEATURE_SCALE = 0.3
