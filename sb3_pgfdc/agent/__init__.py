"""Run configuration, and the building, training, loading and evaluation of agents."""
