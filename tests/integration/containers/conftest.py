import pytest

from local_index import LocalIndex
from registry import OwnRegistry
from small_base import small_base
from small_runs import Project


@pytest.fixture
def own_engine(engine):
    """The same, for tests that harm an engine or empty it."""
    if not engine.url:
        pytest.skip("starting an engine of the tests' own needs root, dockerd and iproute2")
    return engine


@pytest.fixture
def project(engine, tmp_path):
    with LocalIndex(password="open/sesame 4711") as index:
        project = Project(tmp_path, index, engine)
        yield project
        project.end()


@pytest.fixture(scope="session")
def own_registry(engine):
    with OwnRegistry(*([engine.name] if engine.url else [])) as registry:
        yield registry


@pytest.fixture
def base(engine):
    return small_base(engine)


@pytest.fixture
def registry(own_registry, project):
    """One in which the project's user is logged in."""
    project.env |= own_registry.env | {"STACKSHAKE_REGISTRY": ""}
    return own_registry
