"""
Encoders and layers, as ordinary torch modules.

The names of attributes that hold parameters, persistent buffers or submodules with such state are keys in saved models.
"""
