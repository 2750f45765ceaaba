import os
from collections.abc import Iterator

import pytest

from cases import DIALECTS
from engines import ENGINES, Engine, Reader
from home import Home

PEERS = {"postgres", "spark"}


@pytest.fixture(scope="session")
def home(tmp_path_factory: pytest.TempPathFactory) -> Home:
    home = Home(os.environ["LAKEWARDEN"], tmp_path_factory.mktemp("conformance"))
    home.fill()
    home.compile()
    return home


@pytest.fixture(
    scope="session", params=[pytest.param(name, marks=pytest.mark.peer if name in PEERS else ()) for name in DIALECTS]
)
def dialect(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(scope="session")
def engine(dialect: str, home: Home) -> Iterator[Engine]:
    with ENGINES[dialect](home) as engine:
        yield engine


@pytest.fixture(scope="session")
def read(engine: Engine) -> Reader:
    return engine.read
