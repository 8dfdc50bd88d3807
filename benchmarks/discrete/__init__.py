"""Benchmark tasks with discrete actions, grids or screens, which belong to no env family."""
