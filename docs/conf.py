"""Sphinx configuration of the manual. ``make docs`` builds it, and treats a broken link as an error."""

from importlib.metadata import version as get_version

project = "sb3-pgfdc"
release = get_version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc"]

# Gives headings the same anchors as on GitHub, so that one link works in both.
myst_heading_anchors = 3

autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"

html_theme = "furo"
html_title = project
html_show_copyright = False
