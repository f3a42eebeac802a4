"""Hooks that MkDocs calls while it builds the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
PAGES = {"CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"}


def on_files(files, config):
    """Add the pages that lie outside docs/, with their links made relative to it."""
    for source, name in PAGES.items():
        text = (ROOT / source).read_text("utf-8").replace("](docs/", "](")
        for other_source, other_name in PAGES.items():
            text = text.replace(f"]({other_source}", f"]({other_name}")
        files.append(File.generated(config, name, content=text))
    return files


def on_post_page(output, page, config):
    """Restore the types in docstrings that mkdocstrings mistakes for Python expressions.

    It prints "array-like" as a subtraction, and "str, list or dict" as a tuple.
    """
    if not page.file.src_uri.startswith("api/"):
        return output
    output = re.sub(r"array(</span>)? - (<span[^>]*>)?like", r"array\1-\2like", output)
    return re.sub(r"\(<code>\((.*?)\)</code>", r"(<code>\1</code>", output)
