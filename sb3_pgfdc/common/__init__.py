"""Spaces, transitions, success criteria, files and SB3 compatibility. It imports no other part of the package."""
