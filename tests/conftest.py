import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["DATAHUB_TELEMETRY_ENABLED"] = "false"
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("MCL_ACTIONS_TEST_DATA")
    if not folder:
        pytest.skip("MCL_ACTIONS_TEST_DATA does not name the folder of DataHub's public sample data")
    return Path(folder)
