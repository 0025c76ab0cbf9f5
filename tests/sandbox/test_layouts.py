"""Two Avro schemas with one canonical form read and write the same bytes."""

import json

import pytest
from fastavro.schema import to_parsing_canonical_form

from mcl_actions.events.avro.layouts import FAILED_MCP, MCL_LAYOUTS, MCP_LAYOUTS, PLATFORM_EVENT


@pytest.mark.parametrize(
    ("ours", "published"),
    [
        (MCL_LAYOUTS["0.13"], "MetadataChangeLog-0.13.3"),
        (MCL_LAYOUTS["0.14"], "MetadataChangeLog-0.14.1"),
        (MCL_LAYOUTS["1.3"], "MetadataChangeLog-1.3.1"),
        (MCL_LAYOUTS["1.6"], "MetadataChangeLog-1.6.0"),
        (MCP_LAYOUTS["1.6"], "MetadataChangeProposal-1.7.0.17"),
        (PLATFORM_EVENT, "PlatformEvent-1.7.0.17"),
    ],
)
def test_a_layout_is_the_one_that_datahub_published(ours, published, shared_data):
    theirs = json.loads((shared_data / "avro" / f"{published}.avsc").read_text())
    assert to_parsing_canonical_form(ours) == to_parsing_canonical_form(theirs)


def test_a_failed_proposal_wraps_a_whole_proposal():
    header, proposal, error = json.loads(to_parsing_canonical_form(FAILED_MCP))["fields"]
    expected = json.loads(to_parsing_canonical_form(MCP_LAYOUTS["1.6"]))["fields"]
    assert header == expected[0]
    assert proposal["type"]["fields"][1:] == expected[1:]
    assert error == {"name": "error", "type": "string"}
