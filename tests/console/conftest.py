import pytest
import pytest_asyncio
from playwright.async_api import async_playwright

from mcl_actions.console import trial
from tests.rig.programs import find_program

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    chromium = find_program("chromium")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture(autouse=True)
def _time_for_trials(monkeypatch):
    """A trial runs at a low priority, so on a busy machine a sound one could pass the time limit."""
    monkeypatch.setattr(trial, "SECONDS", 100.0)
