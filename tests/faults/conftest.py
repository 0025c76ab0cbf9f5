import os

import pytest


@pytest.fixture
def may_mount():
    if os.geteuid():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            "a disk to fill is mounted, which takes root"
        )
