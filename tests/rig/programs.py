"""Programs that some tests need and a developer may lack."""

import os
import shutil

import pytest


def find_program(name):
    """Its path. Without it the test is skipped, or in CI fails."""
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not on the PATH")
    return path
