"""
Module aliases for unpickling models that refer to their classes by a private module path.

Classes that can be pickled into a model set ``__module__ = "sb3_pgfdc"``, so moving a file requires no new alias.
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

# Pickled module path -> module that exports its classes
MODULE_ALIASES = {
    "sb3_pgfdc.networks.adam": "torch.optim",
    "sb3_pgfdc.networks.fourier": "sb3_pgfdc",
    "sb3_pgfdc.networks.kaiming": "sb3_pgfdc",
    "sb3_pgfdc.networks.paper_policy": "sb3_pgfdc",
    "sb3_pgfdc.networks.route_policy": "sb3_pgfdc",
    "sb3_pgfdc.networks.ucb": "sb3_pgfdc",
}


def _import_attribute(module_name: str, name: str) -> Any:
    if name.startswith("_"):  # Tools that scan sys.modules for __file__ must not trigger the import.
        raise AttributeError(name)
    return getattr(import_module(module_name), name)


def register_module_aliases() -> None:
    """Add each alias to ``sys.modules``. Its target is imported on first attribute access."""
    for alias_name, target_name in MODULE_ALIASES.items():
        alias = ModuleType(alias_name)
        vars(alias)["__getattr__"] = partial(_import_attribute, target_name)
        sys.modules[alias_name] = alias
