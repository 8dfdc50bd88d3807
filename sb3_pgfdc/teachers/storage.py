"""The stored form of a teacher and its policy selector, inside the ``state_dict`` of ``GuidedPolicy``."""

import io
from typing import Any

import numpy as np
import torch as th

from sb3_pgfdc.teachers.base import RolloutTeacher, TeacherConfig
from sb3_pgfdc.teachers.registry import list_rollout_teacher_classes
from sb3_pgfdc.teachers.selection import PolicySelector

FORMAT_VERSION = 2


def serialize_teacher(teacher: RolloutTeacher, selector: PolicySelector) -> bytes:
    stored = {
        "version": FORMAT_VERSION,
        "name": teacher.name,
        "state": teacher.state_dict(),
        "selector": selector.state_dict(),
    }
    th.save(stored, stream := io.BytesIO())
    return stream.getvalue()


def deserialize_teacher(data: bytes, config: TeacherConfig) -> tuple[RolloutTeacher, PolicySelector]:
    """Invert ``serialize_teacher`` of this or an earlier release. Only tensors and built-in types are unpickled."""
    stored = th.load(io.BytesIO(data), weights_only=True)
    if stored["version"] == 1:
        stored = _migrate_format_1(stored)
    if stored["version"] != FORMAT_VERSION:
        raise ValueError(
            f"The model's teacher has format {stored['version']}, but this release reads formats up to {FORMAT_VERSION}. "
            "Upgrade sb3-pgfdc."
        )
    teacher_classes = {teacher_class.name: teacher_class for teacher_class in list_rollout_teacher_classes()}
    if stored["name"] not in teacher_classes:
        raise ValueError(
            f"The model has the teacher {stored['name']!r}, but this release has only {', '.join(teacher_classes)}. "
            "Upgrade sb3-pgfdc."
        )
    teacher = teacher_classes[stored["name"]].from_state_dict(stored["state"], config)
    return teacher, PolicySelector.from_state_dict(stored["selector"])


def _migrate_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert format 1, which has a ``maze`` flag for the name and ``(success, return)`` rows for the selector."""
    teacher_rows, network_rows = stored["contest"]["guide"], stored["contest"]["network"]
    teacher_successes, network_successes = ([bool(success) for success, _ in rows] for rows in (teacher_rows, network_rows))
    # The selection rule of format 1 applies until the next training episode, so that the saved agent acts the same.
    has_enough_episodes = len(network_rows) >= 25 and len(teacher_rows) > 0
    is_network_selected = has_enough_episodes and tuple(np.mean(network_rows, 0)) > tuple(np.mean(teacher_rows, 0))
    return {
        "version": 2,
        "name": "grid_planner" if stored["maze"] else "waypoints",
        "state": {"layout": stored["layout"], "readings": stored["readings"], **stored["state"]},
        "selector": {
            "teacher_successes": teacher_successes,
            "network_successes": network_successes,
            "episode_count": stored["contest"]["episodes"],
            "initial_failure_count": 0,
            "has_teacher_succeeded": any(teacher_successes),
            "is_teacher_dropped": False,
            "is_network_selected": bool(is_network_selected),
        },
    }
