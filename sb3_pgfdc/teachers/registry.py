"""The list of teachers, and the choice of one for a task."""

from collections.abc import Iterable, Sequence

from gymnasium import spaces

from sb3_pgfdc.common.transitions import Obs
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.teachers.base import LabelingTeacher, RolloutTeacher, Teacher, TeacherConfig, TeacherContext
from sb3_pgfdc.teachers.grid_planner import GridPlannerTeacher
from sb3_pgfdc.teachers.nearest_neighbor import NearestNeighborTeacher
from sb3_pgfdc.teachers.tracking.teacher import TrackingTeacher
from sb3_pgfdc.teachers.waypoints.teacher import WaypointTeacher

# In order of preference: a task gets the first teacher of each role whose assumptions it meets.
TEACHER_CLASSES: list[type[Teacher]] = [
    WaypointTeacher,
    GridPlannerTeacher,
    TrackingTeacher,
    NearestNeighborTeacher,
]


def list_rollout_teacher_classes() -> list[type[RolloutTeacher]]:
    return [teacher_class for teacher_class in TEACHER_CLASSES if issubclass(teacher_class, RolloutTeacher)]


def build_first_applicable[T: Teacher](teacher_classes: Iterable[type[T]], context: TeacherContext) -> T | None:
    """Build the first of ``teacher_classes`` that applies to ``context``. None applies without demonstrations."""
    teachers = (teacher_class.from_context(context) for teacher_class in teacher_classes if context.demos)
    return next((teacher for teacher in teachers if teacher is not None), None)


def find_teacher(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    demos: Sequence[Episode],
    initial_obs: Obs,
    config: TeacherConfig | None = None,
) -> RolloutTeacher | None:
    """Build a teacher that collects episodes, or return ``None`` if none applies. Parameters: see ``TeacherContext``."""
    context = TeacherContext(observation_space, action_space, demos, initial_obs, config or TeacherConfig())
    return build_first_applicable(list_rollout_teacher_classes(), context)


def find_action_labeler(
    observation_space: spaces.Space, action_space: spaces.Space, demos: Sequence[Episode], initial_obs: Obs
) -> LabelingTeacher | None:
    """Build a teacher that labels states, or return ``None`` if none applies. Parameters: see ``TeacherContext``."""
    labeler_classes = [teacher_class for teacher_class in TEACHER_CLASSES if issubclass(teacher_class, LabelingTeacher)]
    context = TeacherContext(observation_space, action_space, demos, initial_obs, TeacherConfig())
    return build_first_applicable(labeler_classes, context)
