"""Writes to more columns than a worker takes at once."""

import pytest

from tests.rig import mcl
from tests.rig.harness import running

TAGGER = "{name: p, when: column.added, do: [add_tag: {tag: 'urn:li:tag:pii', target: column}]}"


@pytest.mark.slow
async def test_every_column_is_tagged_and_what_people_wrote_stays(tmp_path, datahub):
    table, columns = mcl.dataset(), [f"c{number}" for number in range(1200)]
    edited = [{"fieldPath": name, "description": f"About {name}"} for name in columns[::40]]
    datahub.put("urn:li:tag:pii", "tagProperties", {"name": "pii"})
    datahub.put(table, "editableSchemaMetadata", {"editableSchemaFieldInfo": edited})
    async with running(tmp_path, TAGGER, datahub=datahub) as rig:
        datahub.put(table, "schemaMetadata", mcl.schema(*columns))
        await rig.follow()
        assert rig.statuses() == ["done"]
    entries = datahub.get(table, "editableSchemaMetadata")["editableSchemaFieldInfo"]
    assert sorted(each["fieldPath"] for each in entries) == sorted(columns)
    assert all(each["globalTags"] == mcl.tags("pii") for each in entries)
    described = {each["fieldPath"]: each["description"] for each in entries if "description" in each}
    assert described == {each["fieldPath"]: each["description"] for each in edited}
    assert len(datahub.proposals) < 10
