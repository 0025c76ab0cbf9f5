"""Writes against DataHub's model, as the installed SDK has it."""

import json
import random
from copy import deepcopy

import pytest

from mcl_actions import Write
from mcl_actions.actions.writes.places import places_of, why_unwritable
from mcl_actions.actions.writes.resolving import fault_in
from mcl_actions.datahub import metadata_model
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.ledger import Slot
from mcl_actions.datahub.proposals import ABSENT, Proposal, Proposer
from mcl_actions.datahub.settings import DataHubSettings
from mcl_actions.sandbox.gms.proposal import from_file_record
from mcl_actions.sandbox.gms.stand_in import DataHub
from mcl_actions.workspace.workspace import inspect_workspace
from tests.rig import sdk_model
from tests.rig.harness import running, settings_for, write_workspace
from tests.rig.mcl import STAMP, tags
from tests.writes.support import TABLE, WAYS, fire, on_demand, tags_on, writing

MODEL = "urn:li:mlModel:(urn:li:dataPlatform:mlflow,m,PROD)"


def test_our_table_is_what_the_installed_sdk_says():
    """After an upgrade of the SDK, run `python -m tests.rig.sdk_model`."""
    assert metadata_model.TABLE.read_text(encoding="utf-8").splitlines() == sdk_model.table().splitlines()


def test_every_description_that_people_edit_can_be_written():
    from datahub.metadata.schema_classes import ASPECT_NAME_MAP, ENTITY_TYPE_NAMES

    for entity_type in ENTITY_TYPE_NAMES:
        editable = [
            aspect
            for aspect in sdk_model.aspects_of(entity_type)
            if aspect.startswith("editable")
            and "description" in ASPECT_NAME_MAP[aspect].RECORD_SCHEMA.fields_dict
        ]
        slot = Slot(f"urn:li:{entity_type}:x", "description")
        places = [] if why_unwritable(slot) else [place.aspect for place in places_of(slot)]
        assert places[:1] == editable
        assert set(places) <= set(sdk_model.aspects_of(entity_type))


@pytest.mark.parametrize(
    ("aspect", "value"),
    [
        ("datasetProperties", {"customProperties": {"rows": 5}}),
        ("datasetProperties", {"descripton": "x"}),
        ("deprecation", {"deprecated": True, "note": ""}),
        ("deprecation", {"deprecated": "yes", "note": "", "actor": STAMP["actor"]}),
        ("ownership", {"owners": [{"owner": STAMP["actor"], "type": "BOSS"}]}),
        ("subTypes", {"typeNames": "View"}),
    ],
)
def test_what_the_sdk_refuses_we_refuse(aspect, value):
    assert sdk_model.objections([("dataset", aspect, value)])
    assert metadata_model.violations(aspect, value)


@pytest.fixture(scope="module")
def ingested(shared_data):
    files = sorted((shared_data / "catalogue").glob("*.json"))
    records = (record for file in files for record in json.loads(file.read_bytes()))
    whole = [each for record in records for each in from_file_record(record) if each.change_type != "PATCH"]
    assert whole
    return whole


def test_what_connectors_write_passes(ingested):
    assert [fault for each in ingested for fault in metadata_model.violations(each.aspect, each.value)] == []


def parts_of(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from parts_of(value[key])


def test_no_damage_to_a_real_aspect_that_the_sdk_refuses_gets_past_us(ingested):
    chance, refused = random.Random(0), 0
    for proposal in {each.aspect: each for each in ingested if each.value}.values():
        for wrong in ("left out", "misspelt", 5, 2**70, 1.5, True, "x", None, [], {}, ["x"]):
            value = deepcopy(proposal.value)
            holder, key = chance.choice(list(parts_of(value)))
            if wrong == "left out":
                del holder[key]
            elif wrong == "misspelt" and isinstance(holder, dict):
                holder[f"{key}x"] = holder.pop(key)
            else:
                holder[key] = wrong
            if sdk_model.refusal(proposal.aspect, value):
                refused += 1
                assert metadata_model.violations(proposal.aspect, value), (proposal.aspect, value)
    assert refused > 100


def test_no_key_aspect_can_be_emitted():
    """DataHub takes the deletion of a key aspect for a hard delete, which no undo could take back."""
    from datahub.metadata.schema_classes import KEY_ASPECTS

    for key in KEY_ASPECTS.values():
        assert "erase the entity" in fault_in(Write(TABLE, "aspect", key.ASPECT_NAME, None, force=True))


def test_the_judge_of_every_test_sees_what_the_stand_in_lets_through(
    datahub, proposals_to_judge, monkeypatch
):
    from mcl_actions.sandbox.gms.proposal import Proposal

    monkeypatch.setattr("mcl_actions.sandbox.gms.rules.check", lambda *_: None)
    datahub.submit([Proposal("urn:li:domain:d", "globalTags", tags("a"))], queued=False)
    assert sdk_model.objections(proposals_to_judge) == ["a domain has no globalTags"]
    proposals_to_judge.clear()


STEPS = {
    "add_tag: urn:li:tag:t": "globalTags",
    "add_term: urn:li:glossaryTerm:t1": "glossaryTerms",
    "add_owner: urn:li:corpuser:ann": "ownership",
    "set_domain: urn:li:domain:d1": "domains",
    "add_link: https://example.com": "institutionalMemory",
    "deprecate: Old": "deprecation",
    "soft_delete:": "status",
}


async def test_each_action_writes_to_the_types_that_have_its_aspect_and_is_withheld_from_the_rest(
    tmp_path, datahub
):
    urns = ["urn:li:domain:d", "urn:li:notebook:(q,1)", "urn:li:glossaryNode:n", "urn:li:tag:x", MODEL]
    pipeline = on_demand(
        "all", *STEPS, when="entity.created", where={"type": [urn.split(":")[2] for urn in urns]}
    )
    async with running(tmp_path, pipeline, datahub=datahub) as rig:
        for urn in urns:
            datahub.put(urn, "ownership", {"owners": []})
        await rig.follow()
        for urn in urns:
            has = [aspect in sdk_model.aspects_of(urn.split(":")[2]) for aspect in STEPS.values()]
            assert [datahub.get(urn, aspect) is not None for aspect in STEPS.values()] == has
            assert [effect.status for effect in rig.effects(entity=urn)] == [
                "done" if it else "skipped" for it in has
            ]
        assert "gives the type domain no globalTags" in rig.effects(entity=urns[0])[0].replies[-1]["reply"]


@pytest.mark.parametrize(
    ("where", "step", "warning"),
    [
        ("{type: domain}", "add_tag: x", "the type domain no globalTags"),
        ("{type: [dataset, notebook]}", "deprecate: x", "the type notebook no deprecation"),
        ("{type: glossaryTerm}", "set_description: x", "no editable description"),
        (
            "{type: chart}",
            "emit: {aspect: datasetProperties, value: {}}",
            "the type chart no datasetProperties",
        ),
        ("{type: dataset}", "emit: {aspect: ourOwnScore, value: {}}", "one of your own"),
        ("{type: dataset}", "add_tag: {tag: x, target: assets}", "only these have assets"),
        (
            "{type: tag}",
            "deprecate: {target: {assets: {where: {type: notebook}}}}",
            "notebook no deprecation",
        ),
        ("{type: domain}", "add_tag: {tag: x, target: assets}", None),
        ("{platform: hive}", "add_tag: x", None),
    ],
)
def test_validate_says_where_it_can_tell_that_a_type_lacks_the_aspect(tmp_path, where, step, warning):
    pipeline = f"name: p\nwhen: owner.added\nwhere: {where}\ndo:\n  - {step}"
    problems = inspect_workspace(
        write_workspace(tmp_path, pipeline, settings=settings_for()), need_secrets=False
    ).problems
    assert [each.is_warning and warning in each.message for each in problems] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ("deprecate: {replacement: '{{ entity.name }}'}", "replacement must be a URN"),
        ("add_link: '{{ entity.name }}'", "not an http or https address"),
        ("add_owner: '{{ entity.urn }}'", "not the URN of a corpuser or corpGroup"),
        ("emit: {aspect: viewProperties, path: /viewLogic, value: x}", "materialized is required"),
    ],
)
async def test_a_value_that_only_turns_out_wrong_later_is_never_sent(tmp_path, datahub, step, reason):
    async with running(tmp_path, on_demand("bad", step), datahub=datahub) as rig:
        assert reason in (await fire(rig, datahub, "bad"))[0]
        assert (rig.statuses(), datahub.proposals) == (["failed"], [])


@pytest.mark.parametrize(
    ("aspect", "value"),
    [
        ("mlModelMetrics", {"decisionThreshold": ["0.5"]}),
        ("mlModelTrainingData", {"trainingData": []}),
        ("editableMlModelProperties", {"description": "Scores"}),
    ],
)
async def test_the_platform_api_is_told_the_class_that_the_sdk_has(datahub, aspect, value):
    from datahub.metadata.schema_classes import ASPECT_NAME_MAP

    gms = Gms(DataHubSettings(url=datahub.url, write="platform"))
    await Proposer(gms, "test").propose(Proposal(MODEL, aspect, value, ABSENT))
    await gms.close()
    assert (
        datahub.requests[0].json[0]["aspect"]["value"]["__type"] == ASPECT_NAME_MAP[aspect].RECORD_SCHEMA.name
    )
    assert datahub.get(MODEL, aspect) == value


@pytest.mark.parametrize("way", WAYS)
async def test_every_way_of_writing_works_through_the_frontend(tmp_path, way):
    with DataHub(base_path="/api/gms") as datahub:
        async with running(
            tmp_path, on_demand("add", "add_tag: a"), datahub=datahub, settings=writing(way)
        ) as rig:
            await fire(rig, datahub, "add")
        assert tags_on(datahub, TABLE) == ["a"]
