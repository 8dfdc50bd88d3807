"""Env construction, and one adapter per env family. Importing this package registers the paper's MiniGrid tasks."""

from sb3_pgfdc.envs import minigrid  # noqa: F401
