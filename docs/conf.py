"""Sphinx's settings. `make docs` builds the site in build/docs."""

import os
import sys
from importlib import metadata
from pathlib import Path

from numpydoc.xref import DEFAULT_LINKS
from sphinx.util import logging

import smalti

sys.path.insert(0, str(Path(__file__).parent / "_site"))
# Compiling torch's graphs would take longer than the example that uses them.
os.environ["TORCH_COMPILE_DISABLE"] = "1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

PUBLIC_MODULES = smalti, smalti.coseg, smalti.metrics, smalti.nerf

project = "smalti"
release = metadata.version("smalti")
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
    "command_reference",
    "plain_markdown",
]
exclude_patterns = ["_site"]
templates_path = ["_site/templates"]
myst_heading_anchors = 3
smartquotes = False  # it would turn the -- of an option into a dash

default_role = "py:obj"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autosummary_ignore_module_all = False
autosummary_imported_members = True
# Some file systems cannot tell this page from that of the function `hierarchy`.
autosummary_filename_map = {"smalti.Hierarchy": "smalti.Hierarchy-class"}
numpydoc_show_class_members = False
numpydoc_xref_param_type = True
numpydoc_xref_ignore = "all"
# Types link to smalti's classes, and to no other site.
numpydoc_xref_aliases = {word: word for word in DEFAULT_LINKS} | {
    name: f":class:`~{module.__name__}.{name}`"
    for module in PUBLIC_MODULES
    for name in module.__all__
    if name[0].isupper()
}
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": r"^(?!.*plot_\w+\.py$)",
    "within_subsection_order": "plain_markdown.gallery_order",
    "backreferences_dir": "api/examples",
    "doc_module": ("smalti",),
    "prefer_full_module": {r"smalti.*"},
    "reference_url": {"smalti": None},
    "capture_repr": (),
    "remove_config_comments": True,
    "download_all_examples": False,
    "notebook_extensions": set(),
    "write_computation_times": False,
    "min_reported_time": 1000,
    "show_signature": False,
}

html_theme = "pydata_sphinx_theme"
html_title = f"smalti {release}"
html_static_path = ["_site/static"]
html_css_files = ["smalti.css"]
html_show_sourcelink = False
html_show_copyright = False
html_sidebars = {name: [] for name in ("index", "install", "tutorial", "changelog")}
html_theme_options = {
    "logo": {"text": "smalti"},
    "header_links_before_dropdown": 7,
    "navbar_align": "left",
    "secondary_sidebar_items": {"*": ["page-toc"], "gallery/*": [], "api/*": []},
}


def _check_the_reference(app, environment):
    documented = environment.domains["py"].objects
    for name in (
        f"{module.__name__}.{name}" for module in PUBLIC_MODULES for name in module.__all__
    ):
        if name not in documented:
            logging.getLogger(__name__).warning("the reference has no page for %s", name)


def setup(app):
    app.connect("env-check-consistency", _check_the_reference)
