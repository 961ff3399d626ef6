"""The manual against the product: its links, and the locks of its results."""

import re

import pytest

from stackshake.util.resources import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_a_stack_of_both_the_default_matrix_and_the_atlas_has_one_lock():
    atlas = {lock.name: lock.read_text() for lock in ROOT.glob("docs/atlas/locks/*.txt")}
    shared = {lock.name: lock.read_text() for lock in ROOT.glob("locks/*.txt") if lock.name in atlas}
    assert shared and shared == {name: atlas[name] for name in shared}
