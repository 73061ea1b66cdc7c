"""Lets the pages stay plain Markdown, which reads as well in the repository as on the site.

A section's page lists its pages in tables, and those give the site's navigation. A link to a
gallery script leads to its page, and a public name in backticks to its reference.
"""

import re
from pathlib import Path

from docutils import nodes
from sphinx import addnodes

DOCS = Path(__file__).parents[1]
SECTION_PAGES = ("index", "guides", "reference", "internals")
_FIRST_CELL_LINK = re.compile(r"^\| \[([^\]]+)\]\(([\w/-]+)\.(?:md|rst)\)", re.MULTILINE)
_SUFFIX = re.compile(r"(?<![`\w:])`\.[\w./]+`")
_SITE_LINKS = {
    r"\]\(\.\./examples/(plot_\w+)\.py\)": r"](gallery/\1.rst)",
    r"\]\(\.\./examples/README\.rst\)": "](gallery/index.rst)",
    r"\]\(\.\./CHANGELOG\.md": "](changelog.md",
}


def gallery_order(script):
    """The scripts come in the order in which the gallery's README names them."""
    return (DOCS.parent / "examples/README.rst").read_text("utf-8").index(Path(script).name)


def _toctrees(text, with_captions):
    """A hidden toctree for each heading that has a table of pages below it."""
    for part in re.split(r"^## ", text, flags=re.MULTILINE):
        if entries := [f"{title} <{page}>" for title, page in _FIRST_CELL_LINK.findall(part)]:
            caption = [f":caption: {part.splitlines()[0]}"] if with_captions else []
            yield "\n".join(["```{toctree}", ":hidden:", *caption, "", *entries, "```"])


def _adapt_source(app, docname, source):
    if docname == "changelog":
        source[0] = (DOCS.parent / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "](")
    for pattern, replacement in _SITE_LINKS.items():
        source[0] = re.sub(pattern, replacement, source[0])
    if docname in SECTION_PAGES:
        source[0] += "\n\n" + "\n\n".join(_toctrees(source[0], with_captions=docname != "index"))


def _link_public_names(app, doctree):
    if app.env.docname.startswith("api"):
        return
    for literal in list(doctree.findall(nodes.literal)):
        parent, name = literal.parent, literal.astext().partition("(")[0]
        is_linked = isinstance(parent, nodes.reference | nodes.title | addnodes.pending_xref)
        if not is_linked and re.fullmatch(r"[\w.]+", name) and name != "nerf":  # also an extra
            target = "smalti." + name.removeprefix("smalti.")
            link = addnodes.pending_xref(refdomain="py", reftype="obj", reftarget=target)
            parent.replace(literal, link)
            link += literal


def _quote_suffixes(app, what, name, thing, options, lines):
    """Single backticks make a link, which would drop the dot of `.npz`."""
    lines[:] = [_SUFFIX.sub(r"`\g<0>`", line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", _quote_suffixes)
    app.connect("source-read", _adapt_source)
    app.connect("doctree-read", _link_public_names)
