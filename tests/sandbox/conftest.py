import httpx
import pytest


@pytest.fixture
def http(datahub):
    with httpx.Client(base_url=datahub.url, verify=False, trust_env=False) as client:
        yield client


@pytest.fixture
def sdk(datahub):
    from datahub.ingestion.graph.client import DataHubGraph
    from datahub.ingestion.graph.config import DatahubClientConfig

    with DataHubGraph(DatahubClientConfig(server=datahub.url, retry_max_times=0)) as graph:
        yield graph
