"""Discretization of observations, and the visit and event counts that are built on it."""
