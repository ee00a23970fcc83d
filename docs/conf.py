"""The settings of the site, which builds and renders with no network."""

import importlib.metadata
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "_extensions"))

project = "Chronotope"
author = "The Chronotope developers"
copyright = f"2027, {author}"
release = importlib.metadata.version("chronotope")

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
    "component_pages",
    "docstrings",
    "mathml",
    "skipped_pages",
]
exclude_patterns = ["_*"]
templates_path = ["_templates"]
default_role = "literal"

myst_enable_extensions = ["deflist", "dollarmath"]
myst_heading_anchors = 3

add_module_names = False
autodoc_member_order = "groupwise"
autodoc_typehints = "none"
# These two would share a file where names ignore case.
autosummary_filename_map = {"chronotope.timescales": "chronotope.timescales-function"}
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "../examples/gallery",
    "gallery_dirs": "gallery",
    "ignore_pattern": r"^(?!.*plot_[^/\\]*$)",
    "capture_repr": ("__repr__",),
    "ignore_repr_types": r"matplotlib\.",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "remove_config_comments": True,
    "write_computation_times": False,
    "min_reported_time": float("inf"),
}

html_theme = "pydata_sphinx_theme"
html_title = "Chronotope"
html_math_renderer = "mathml"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_show_sourcelink = False
html_sidebars = {"index": [], "contributing": []}
html_theme_options = {"navbar_align": "left", "secondary_sidebar_items": ["page-toc"]}
