import pytest

from tests.acceptance.showcase import FRIDAY, Showcase
from tests.rig.harness import Clock, running


@pytest.fixture(scope="module")
def showcase(shared_data):
    return Showcase(shared_data / "showcase")


@pytest.fixture
def start(tmp_path, showcase, datahub, inbox):
    for path in showcase.files:
        datahub.load(path)
    settings = {"findings": {"scan_every": "365d"}}
    return lambda *rules: running(
        tmp_path, *rules, datahub=datahub, inbox=inbox, clock=Clock(FRIDAY), settings=settings
    )
