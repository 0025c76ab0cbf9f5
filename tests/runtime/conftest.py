import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.rig import mcl
from tests.rig.harness import merged, settings_for, write_workspace
from tests.rig.stories import tagged_record
from tests.rig.worker import QUICK_REBALANCE, WorkerProcess


class Site:
    """A topic, a stand-in DataHub and an inbox, and workers that use them."""

    def __init__(self, root, kafka, datahub, inbox):
        self.root, self.kafka, self.datahub = root, kafka, datahub
        self.topic = datahub.topics.versioned
        self.settings = settings_for(
            datahub=datahub, inbox=inbox, source={"kafka": {"properties": QUICK_REBALANCE}}
        )
        self.group = self.settings["source"]["kafka"]["group"]

    def worker(self, *pipelines, flags=(), files=None, env=None, **settings):
        write_workspace(self.root, *pipelines, settings=merged(self.settings, settings), files=files)
        return WorkerProcess(self.root, *flags, env=env)

    def produce(self, numbers, tables=10):
        self.kafka.produce(self.topic, [mcl.framed(tagged_record(n, f"t{n % tables}")) for n in numbers])

    def committed(self):
        consumer = Consumer(self.kafka.client_settings() | {"group.id": self.group})
        try:
            return consumer.committed([TopicPartition(self.topic, 0)], timeout=30)[0].offset
        finally:
            consumer.close()


@pytest.fixture
def site(tmp_path, kafka, datahub_on_kafka, inbox):
    return Site(tmp_path, kafka, datahub_on_kafka, inbox)
