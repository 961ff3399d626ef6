"""How much a lock asks of the resolver, and what it shows meanwhile."""

from stackshake.locking.resolver import Resolver
from stackshake.util import progress


def test_a_newer_frameworks_needs_are_settled_together(index, run, monkeypatch):
    needs = [f"need{number}" for number in range(6)]
    index.add("torch", "2.6.0", uploaded="2025-01-29")
    for name in (*needs, "content"):
        for version, day in (("1.0", "2024-06-01"), ("2.0", "2025-09-01"), ("3.0", "2026-06-01")):
            index.add(name, version, uploaded=day)
    index.add(
        "trl", "0.24.0", requires=[*(f"{name}>=2" for name in needs), "content>=1"], uploaded="2025-10-01"
    )
    asked, compile_ = [], Resolver._compile
    monkeypatch.setattr(
        Resolver, "_compile", lambda self, request: asked.append(request) or compile_(self, request)
    )
    monkeypatch.setattr(progress, "_LINE_EVERY", -1)

    done = run("{torch: 2.6.0, trl: 0.24.0}")
    assert done.lock.packages.items() >= (dict.fromkeys(needs, "2.0") | {"content": "1.0"}).items()
    assert sum(not request.cutoff for request in asked if request.dependencies) == 1
    assert len(asked) <= 8
    assert "resolver run 3: torch trl, as of 2025-01-31" in done.output
