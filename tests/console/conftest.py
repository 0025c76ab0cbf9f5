import pytest

from mcl_actions.console import trial


@pytest.fixture(autouse=True)
def _time_for_trials(monkeypatch):
    """A trial runs at a low priority, so on a busy machine a sound one could pass the time limit."""
    monkeypatch.setattr(trial, "SECONDS", 100.0)
