"""MkDocs hooks that bring files from outside docs/ into the manual's site.

The pages link to the README, the changelog, examples and source files by relative paths, so that they also work as
plain Markdown. These hooks publish those files with the site, and report a link whose target does not exist.
"""

import logging
import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent.resolve()
DOCS = ROOT / "docs"
PAGES_FROM_ROOT = {ROOT / "README.md": "index.md", ROOT / "CHANGELOG.md": "changelog.md"}
RELATIVE_LINK = re.compile(r"\[([^\]]*)\]\((?!\w+:)([^)#\s]+)(#[^)\s]*)?\)")
# A strict build fails on any warning from a logger under "mkdocs".
log = logging.getLogger("mkdocs.hooks")


def _site_path(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    # The suffix makes a browser show an example or a source file instead of downloading it.
    return PAGES_FROM_ROOT.get(path) or f"source/{path.relative_to(ROOT)}.txt"


def _publish(path: Path, files: Files, config: MkDocsConfig) -> None:
    if not files.get_file_from_path(_site_path(path)):
        files.append(File.generated(config, _site_path(path), abs_src_path=str(path)))


def _rewrite_links(page: File, files: Files, config: MkDocsConfig) -> None:
    source = Path(page.abs_src_path or "").resolve()

    def rewrite(link: re.Match[str]) -> str:
        text, target, anchor = link[1], (source.parent / link[2]).resolve(), link[3] or ""
        if not target.exists():
            log.warning("%s links to %s, which does not exist", source.relative_to(ROOT), link[2])
        if not target.is_file():
            return text
        _publish(target, files, config)
        return f"[{text}]({os.path.relpath(_site_path(target), os.path.dirname(page.src_uri) or '.')}{anchor})"

    page.content_string = RELATIVE_LINK.sub(rewrite, page.content_string)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path in PAGES_FROM_ROOT:
        _publish(path, files, config)
    for page in files.documentation_pages():
        _rewrite_links(page, files, config)
    return files
