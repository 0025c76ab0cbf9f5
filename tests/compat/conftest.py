import logging

import pytest

from tests.rig.official import Recording


@pytest.fixture
def recording(tmp_path):
    return Recording(tmp_path / "calls.jsonl")


@pytest.fixture(autouse=True)
def _own_logging():
    """A command that runs in this process points the log at a stream that is closed afterwards."""
    handlers = list(logging.root.handlers)
    yield
    logging.root.handlers[:] = handlers
