"""Continuous-control tasks, their demonstrators, and the runners that train and evaluate on them."""
