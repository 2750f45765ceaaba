import os

import pytest
from playwright.sync_api import expect, sync_playwright

pytest.register_assert_rewrite("demo", "explorer")

from demo import Demo
from explorer import Explorer

TIMEOUT_MS = int(os.environ.get("TIMEOUT_MS", "90000"))


@pytest.fixture(scope="session")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        program = os.environ.get("CHROMIUM", "/usr/bin/chromium")
        yield playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Tests share it, so each gives what it creates a name of its own."""
    with Demo(tmp_path_factory.mktemp("demo")) as served:
        yield served


@pytest.fixture
def visitor(browser, demo):
    """A new tab, in which nobody has signed in."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        explorer = Explorer(context.new_page(), demo)
        yield explorer
        assert explorer.faults == []


@pytest.fixture
def admin(visitor):
    visitor.follow_link_of("admin")
    return visitor


@pytest.fixture
def emil(visitor):
    """He reads the sales, and the staff of his region with masks. He manages nothing."""
    visitor.follow_link_of("emil")
    return visitor
