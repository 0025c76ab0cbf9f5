import json

import pytest

from mcl_actions.documents.mistakes import Mistakes
from mcl_actions.errors import Misconfigured, Refused, Unavailable
from tests.actions.samples import ORDERS, column_dropped, described
from tests.rig.kafka import ApacheKafka
from tests.rig.waiting import free_port


async def test_the_webhooks_json_is_on_the_topic_when_the_attempt_ends(step, kafka, inbox):
    topic = kafka.create_topic(partitions=4)
    producer = step("kafka:", bootstrap=kafka.bootstrap, topic=topic)
    await producer.client.check()
    replies = await producer.run(column_dropped()) + await producer.run(described())
    await step("webhook:", url=inbox.webhook_url).run(column_dropped())

    first, second = kafka.messages(topic)
    assert json.loads(first.value()) == inbox.webhooks[0].payload
    assert (first.key().decode(), dict(first.headers())["id"]) == (ORDERS, b"e1")
    assert first.partition() == second.partition()
    assert replies[1] == f"{topic}, partition {second.partition()}, offset 1"


async def test_the_topic_may_be_a_template(step, kafka):
    topic = kafka.create_topic("changes-of-hive")
    await step("kafka: 'changes-of-{{ entity.platform }}'", bootstrap=kafka.bootstrap).run(column_dropped())
    assert len(kafka.messages(topic)) == 1
    with pytest.raises(Refused, match="not the name of a topic"):
        await step("kafka: '{{ change.after }}'", bootstrap=kafka.bootstrap).run(described())


async def test_a_message_that_is_too_large_is_refused(step, kafka):
    producer = step("kafka:", bootstrap=kafka.bootstrap, topic=kafka.create_topic())
    with pytest.raises(Refused, match="too large"):
        await producer.run(described("x" * 2_000_000))


async def test_no_confirmation_is_no_success(step):
    producer = step("kafka: changes", bootstrap=f"127.0.0.1:{free_port()}", timeout="200ms")
    with pytest.raises(Unavailable, match="timed out"):
        await producer.run(column_dropped())
    with pytest.raises(Unavailable):
        await producer.client.check()


async def test_a_wrong_property_is_a_broken_set_up(step, kafka):
    producer = step("kafka: changes", bootstrap=kafka.bootstrap, properties={"sasl.pasword": "hunter2!"})
    with pytest.raises(Misconfigured, match=r"sasl\.pasword") as caught:
        await producer.run(column_dropped())
    assert "hunter2" not in str(caught.value)


async def test_a_topic_is_needed_at_load(step, kafka):
    with pytest.raises(Mistakes, match="give a `topic`"):
        step("kafka:", bootstrap=kafka.bootstrap)


async def test_a_refused_password_is_read_again_and_a_missing_topic_is_named(step, real_kafka, tmp_path):
    login = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_alerts="right-password";'
    properties = {"sasl.enabled.mechanisms": "PLAIN", "listener.name.secure.plain.sasl.jaas.config": login}
    password = tmp_path / "password"
    password.write_text("wrong-password")
    sasl = {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": "alerts",
        "sasl.password": {"file": str(password)},
    }
    with ApacheKafka(listeners={"SECURE": "SASL_PLAINTEXT"}, properties=properties) as broker:
        connection = {"bootstrap": broker.address("SECURE"), "properties": sasl, "timeout": "5s"}
        topic = broker.create_topic()
        producer = step(f"kafka: {topic}", **connection)
        with pytest.raises(Misconfigured, match=r"(?i)authentication"):
            await producer.run(column_dropped())

        password.write_text("right-password")
        await producer.run(column_dropped())
        assert len(broker.messages(topic)) == 1
        with pytest.raises(Misconfigured, match="topic missing"):
            await step("kafka: missing", **connection).run(column_dropped())
