"""Demonstrations: the episode type, file formats, validation and recording."""
