import logging
import subprocess
import sys

from tests.actions.samples import ORDERS, column_dropped, described, many_columns_dropped
from tests.rig import mcl


async def test_with_no_keys_it_logs_one_line_and_reads_nothing(step, datahub, caplog):
    caplog.set_level(logging.INFO, "mcl_actions.log")
    await step("log:").run(column_dropped())
    line = f"alerts: {ORDERS}: Column total of type varchar removed (breaking) (by urn:li:corpuser:editor)"
    assert caplog.record_tuples == [("mcl_actions.log", logging.INFO, line)]
    assert datahub.requests == []


async def test_catalogue_text_forges_no_line(step, caplog):
    await step("log: {text: '{{ change.after }}', level: warning}").run(
        described("100%s\nERROR \x1b[31m\u2028é")
    )
    line = r"alerts: 100%s\nERROR \x1b[31m\u2028é"
    assert caplog.record_tuples == [("mcl_actions.log", logging.WARNING, line)]


async def test_a_template_prints_a_property_before_and_after(step):
    def valued(text):
        return {
            "properties": [{"propertyUrn": "urn:li:structuredProperty:tier", "values": [{"string": text}]}]
        }

    template = "log: '{{ change.before | join }} became {{ change.after | join }}'"
    (effect,) = await step(template).plan(mcl.event("structuredProperties", valued("x"), valued("y")))
    assert effect.summary["text"] == "x became y"


async def test_many_changes_are_counted(step):
    (effect,) = await step("log:").plan(many_columns_dropped())
    assert effect.summary["text"].count("Column ") == 10
    assert effect.summary["text"].endswith("and 1,990 more")


def test_loading_the_actions_imports_no_client_library():
    code = "import sys, mcl_actions.actions.connection_kinds; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"aiohttp", "httpx", "slack_sdk", "confluent_kafka", "apprise"} & set(loaded.split())
