"""Registers the bundled environments for ``python -m rl_zoo3.train``, which imports this module before reading a config."""

import sb3_pgfdc  # noqa: F401
