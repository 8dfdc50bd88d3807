"""The teacher for planar navigation, which plans with Dijkstra's algorithm on an occupancy grid built from collisions."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy
import torch as th
from numpy.linalg import norm

from sb3_pgfdc.common.transitions import Obs
from sb3_pgfdc.teachers.base import Controller, RolloutTeacher, TeacherConfig, TeacherContext
from sb3_pgfdc.teachers.waypoints.extraction import PlanSet, extract_plans

GRID_SIZE = 56
LOOKAHEAD_CELLS = 4
# Traversal costs of a cell, where a visited free cell costs 1.
OBSTACLE_COST = 1000.0
INFLATION_COST = 30.0
MAX_UNKNOWN_COST = 20.0


def _list_grid_edges() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List the two cells and the length of each edge of the 8-connected grid."""
    cells = np.arange(GRID_SIZE**2).reshape(GRID_SIZE, GRID_SIZE)
    pairs = (
        (cells[1:], cells[:-1]),
        (cells[:, 1:], cells[:, :-1]),
        (cells[1:, 1:], cells[:-1, :-1]),
        (cells[1:, :-1], cells[:-1, 1:]),
    )
    sources, targets = np.concatenate([np.reshape(pair, (2, -1)) for pair in pairs], axis=1)
    return sources, targets, norm(np.subtract(np.divmod(sources, GRID_SIZE), np.divmod(targets, GRID_SIZE)), axis=0)


EDGE_SOURCES, EDGE_TARGETS, EDGE_LENGTHS = _list_grid_edges()


@dataclass
class OccupancyGrid:
    """
    A square grid in which a cell is an obstacle if it has more collisions than visits.

    :param origin: Position of the first cell
    :param cell_size: Width of a cell
    :param visit_counts: Steps spent in each cell, in row-major order
    :param collision_counts: Collisions with each cell, in row-major order
    """

    origin: np.ndarray
    cell_size: float
    visit_counts: np.ndarray
    collision_counts: np.ndarray

    @classmethod
    def from_free_positions(cls, positions: np.ndarray) -> Self:
        """Create a grid that covers ``positions`` with a margin, and mark them as visited."""
        width = 1.6 * np.ptp(positions, axis=0).max()
        origin = (positions.min(0) + positions.max(0) - width) / 2
        grid = cls(origin, width / GRID_SIZE, np.zeros(GRID_SIZE**2), np.zeros(GRID_SIZE**2))
        np.add.at(grid.visit_counts, grid.get_cell(positions), 1)
        return grid

    def get_cell(self, positions: np.ndarray) -> np.ndarray:
        return ((positions - self.origin) / self.cell_size).round().astype(int).clip(0, GRID_SIZE - 1) @ [GRID_SIZE, 1]

    def get_position(self, cell: int) -> np.ndarray:
        return self.origin + self.cell_size * np.array(divmod(cell, GRID_SIZE))

    def add_collision(self, position: np.ndarray) -> bool:
        """Count a collision at ``position``, and return whether that turns its cell into an obstacle."""
        cell = self.get_cell(position)
        self.collision_counts[cell] += 1
        return bool(self.collision_counts[cell] == self.visit_counts[cell] + 1)

    def plan_paths(self, goal_cell: int) -> np.ndarray:
        """Return each cell's successor on the cheapest path to ``goal_cell``. Unknown cells cost more as the map fills."""
        is_visited = (self.visit_counts > 0).reshape(GRID_SIZE, GRID_SIZE)
        is_obstacle = (self.collision_counts > self.visit_counts).reshape(GRID_SIZE, GRID_SIZE)
        unknown_cost = min(1 + self.visit_counts.sum() / 1000, MAX_UNKNOWN_COST)
        unknown_costs = unknown_cost * (2 - is_visited - scipy.ndimage.maximum_filter(is_visited, 3)) / 2
        inflation_costs = INFLATION_COST * scipy.ndimage.gaussian_filter(is_obstacle.astype(float), 1.2) * (1 + unknown_costs)
        costs = np.ravel(1 + unknown_costs + OBSTACLE_COST * is_obstacle + inflation_costs)
        edge_costs = EDGE_LENGTHS * (costs[EDGE_SOURCES] + costs[EDGE_TARGETS])
        graph = scipy.sparse.coo_array((edge_costs, (EDGE_SOURCES, EDGE_TARGETS)), shape=(GRID_SIZE**2, GRID_SIZE**2))
        successors = scipy.sparse.csgraph.dijkstra(graph, directed=False, indices=goal_cell, return_predecessors=True)[1]
        successors[goal_cell] = goal_cell
        return successors

    def state_dict(self) -> dict[str, th.Tensor]:
        values = {"corner": self.origin, "cell": self.cell_size, "visits": self.visit_counts, "bumps": self.collision_counts}
        return {key: th.tensor(np.array(value)) for key, value in values.items()}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Self:
        return cls(state["corner"].numpy(), state["cell"].item(), state["visits"].numpy(), state["bumps"].numpy())


class GridPathController(Controller):
    """
    Follow the planned path by pure pursuit for one episode, updating the grid and replanning at each new obstacle.

    :param plan_set: Its first plan supplies the dynamics model and the goal's reference frame
    :param grid: Grid to plan on, modified in place
    :param obs: First observation of the episode
    :param use_collision_mapping: Whether to add collisions to the grid
    """

    def __init__(self, plan_set: PlanSet, grid: OccupancyGrid, obs: Obs, use_collision_mapping: bool) -> None:
        segmentation = plan_set.plans[0].segmentation
        self.spec, self.grid, self.use_collision_mapping = plan_set.spec, grid, use_collision_mapping
        self.model = model = segmentation.end_effector
        self.goal_slice, self.demo_goal = plan_set.plans[0].waypoints[-1].reference_frame, segmentation.path[-1]
        self.action = segmentation.demo.actions[-1].copy()
        self.position, self.predicted_velocity = self.spec.encode_observation(obs)[model.position_slice], np.zeros(2)
        self.goal_cell, self.successors = -1, np.zeros(0, int)
        # A prediction error far above those of the demonstration indicates a collision.
        velocities, actions = np.diff(segmentation.path, axis=0), segmentation.demo.actions[:, model.action_slice]
        errors = velocities - model.gain * actions - model.momentum * np.pad(velocities[:-1], ((1, 0), (0, 0)))
        self.collision_threshold = max(0.3 * model.gain, 4 * np.median(norm(errors, axis=1)))
        # The robot must be able to stop within the lookahead distance.
        self.max_speed = min(np.sqrt(1.5 * model.gain * LOOKAHEAD_CELLS * grid.cell_size), 2 * grid.cell_size)

    def compute_action(self, obs: Obs) -> np.ndarray:
        model, grid, flat_obs = self.model, self.grid, self.spec.encode_observation(obs)
        position = flat_obs[model.position_slice]
        goal = self.demo_goal if self.goal_slice is None else flat_obs[self.goal_slice]
        velocity, self.position = position - self.position, position
        cell, goal_cell = int(grid.get_cell(position)), int(grid.get_cell(goal))
        grid.visit_counts[cell] += 1
        if self._detect_new_obstacle(velocity - self.predicted_velocity) or goal_cell != self.goal_cell:
            self.goal_cell, self.successors = goal_cell, grid.plan_paths(goal_cell)

        lookahead_cells, position_gain = (LOOKAHEAD_CELLS, 0.3) if model.is_acceleration_controlled else (2, 1)
        for _ in range(lookahead_cells):
            cell = self.successors[cell]
        error = (goal if cell == goal_cell else grid.get_position(cell)) - position
        target_velocity = error * min(self.max_speed / (norm(error) + 1e-12), position_gain)
        command = (target_velocity - model.momentum * velocity) / model.gain
        self.action[model.action_slice] = command / max(1, np.abs(command).max())
        self.predicted_velocity = model.momentum * velocity + model.gain * self.action[model.action_slice]
        return self.spec.unscale_action(self.action)

    def _detect_new_obstacle(self, velocity_error: np.ndarray) -> bool:
        """Record a collision in the adjacent cell opposite to a large ``velocity_error``."""
        if not self.use_collision_mapping or norm(velocity_error) < self.collision_threshold:
            return False
        return self.grid.add_collision(self.position - self.grid.cell_size * velocity_error / norm(velocity_error))


class GridPlannerTeacher(RolloutTeacher):
    """
    Path planning on an occupancy grid that starts with the demonstrated paths and is completed during training.

    :param plan_set: Plans of a planar navigation task
    :param grid: Initial occupancy grid
    :param config: Components to enable
    """

    name = "grid_planner"
    # It takes only the dynamics model and free space from an episode, so an inefficient path does no harm.
    accepts_exploration_episodes = True

    def __init__(self, plan_set: PlanSet, grid: OccupancyGrid, config: TeacherConfig) -> None:
        self.plan_set, self.grid, self.config = plan_set, grid, config

    @classmethod
    def from_context(cls, context: TeacherContext) -> Self | None:
        plan_set = extract_plans(context)
        if plan_set is None or not plan_set.is_planar_navigation:
            return None
        segmentation, goal_slice = plan_set.plans[0].segmentation, plan_set.plans[0].waypoints[-1].reference_frame
        position_slices = [segmentation.end_effector.position_slice, *([goal_slice] if goal_slice else [])]
        free_positions = [plan.segmentation.path for plan in plan_set.plans]
        free_positions += [segmentation.initial_obs[:, position_slice] for position_slice in position_slices]
        return cls(plan_set, OccupancyGrid.from_free_positions(np.concatenate(free_positions)), context.config)

    def get_description(self) -> str:
        return f"Grid path planning moves {self.plan_set.plans[0].format_route(self.plan_set.spec)}."

    def start_episode(self, obs: Obs, rng: np.random.Generator | None = None) -> GridPathController:
        grid = deepcopy(self.grid) if rng is None else self.grid
        return GridPathController(self.plan_set, grid, obs, self.config.use_collision_mapping)

    def state_dict(self) -> dict[str, Any]:
        return {**self.plan_set.state_dict(), **self.grid.state_dict()}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], config: TeacherConfig) -> Self:
        return cls(PlanSet.from_state_dict(state), OccupancyGrid.from_state_dict(state), config)
