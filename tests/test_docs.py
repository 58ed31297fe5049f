"""The docs' links lead somewhere, and so do the pages that the code names."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.quick

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Yield the file and the anchor of each link within the repository."""
    text = re.sub(r"``.*?``|`[^`\n]*`", "", prose_of(page))
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", text):
        path, _, anchor = link.partition("#")
        yield (page.parent / (path or page.name)).resolve(), anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    links = list(links_of(page))
    assert [target for target, _ in links if not target.exists()] == []
    assert [(target, anchor) for target, anchor in links if anchor and anchor not in anchors_of(target)] == []


def test_every_page_is_linked_from_another():
    linked = {target for page in PAGES for target, _ in links_of(page) if target != page.resolve()}
    assert [page for page in PAGES[1:] if page.resolve() not in linked] == []


def test_every_page_that_the_code_names_exists():
    sources = [*(ROOT / "guard").rglob("*.py"), *(ROOT / "tests").rglob("*.py")]
    named = {name for source in sources for name in re.findall(r"docs/[\w/-]+\.md", source.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.quick
def test_every_source_file_that_the_docs_name_is_there():
    top = Path(__file__).parents[1]
    rooms = "|".join(room.name for room in (top / "guard").iterdir() if (room / "__init__.py").exists())
    texts = (page.read_text() for page in (top / "docs").rglob("*.md"))
    named = {name for text in texts for name in re.findall(rf"`(?:guard/)?((?:{rooms})/[\w/]+\.py)`", text)}
    assert named and [name for name in named if not (top / "guard" / name).exists()] == []
