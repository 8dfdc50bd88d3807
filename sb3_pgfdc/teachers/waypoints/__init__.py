"""Waypoint extraction from a demonstration, and the Cartesian controllers that execute the resulting plans."""
