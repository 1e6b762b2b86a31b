"""Links between the Markdown pages, and the pages that the source names, lead somewhere."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

REPOSITORY = Path(__file__).resolve().parent.parent
MANUAL = sorted((REPOSITORY / "docs").rglob("*.md"))
PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CHANGELOG.md",
    *MANUAL,
    *sorted((REPOSITORY / "gpt2_prof").rglob("*.md")),
]
SOURCE_FOLDERS = ("gpt2_prof", "scripts", "slurm", "prototypes", "utils", "kernels*", "examples")
SOURCE_SUFFIXES = {".py", ".toml", ".j2", ".js", ".cu", ".cuh"}
MARKDOWN = MarkdownIt("commonmark").enable("table")


def relative_links(page):
    """Return the address of each link and picture that stays in the repository."""
    blocks = MARKDOWN.parse(page.read_text(encoding="utf-8"))
    tokens = [token for block in blocks for token in block.children or []]
    addresses = [token.attrs.get("href") or token.attrs.get("src") for token in tokens]
    return [unquote(address) for address in addresses if address and not urlsplit(address).scheme]


def anchors(page):
    """Return the anchor that GitHub gives each heading."""
    blocks = MARKDOWN.parse(page.read_text(encoding="utf-8"))
    titles = [blocks[index + 1].content for index, block in enumerate(blocks) if block.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def exists(address, page):
    """Return whether an address on this page names a file, and a heading of it if it has an anchor."""
    path, _, anchor = address.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_relative_link_and_anchor_exists(page):
    assert [address for address in relative_links(page) if not exists(address, page)] == []


def test_every_page_that_the_source_names_exists():
    sources = [*REPOSITORY.glob("*")]
    sources += [path for folder in SOURCE_FOLDERS for path in REPOSITORY.glob(f"{folder}/**/*")]
    named = [
        (str(source.relative_to(REPOSITORY)), address)
        for source in sources
        if source.suffix in SOURCE_SUFFIXES
        for address in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", source.read_text(encoding="utf-8"))
    ]
    assert named
    assert [(name, address) for name, address in named if not exists(address, REPOSITORY / "README.md")] == []


def test_the_readme_links_to_every_page():
    linked = {REPOSITORY / address for address in relative_links(REPOSITORY / "README.md")}
    assert [page for page in MANUAL if page not in linked] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# Split-K: `op_10`\n\n```sh\n# comment\n[in code](absent.md)\n```\n\n"
        "[a](#split-k-op_10) [b](page.md#comment) [c](https://example.com/x.md)\n\n"
        "| table |\n|---|\n| ![d](absent.png) |\n"
    )
    broken = [address for address in relative_links(page) if not exists(address, page)]
    assert broken == ["page.md#comment", "absent.png"]
