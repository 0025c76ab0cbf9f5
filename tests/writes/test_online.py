"""What `validate --online` finds out about writes and names, without writing."""

import pytest

from mcl_actions.workspace.online import check_online
from mcl_actions.workspace.workspace import load_workspace
from tests.rig.harness import settings_for, write_workspace
from tests.rig.mcl import ownership, tags
from tests.writes.support import TABLE


@pytest.fixture
def warnings_of(tmp_path, datahub):
    async def check(where, step):
        pipeline = f"name: p\nwhen: description.changed\nwhere: {where}\ndo:\n  - {step}"
        workspace = load_workspace(
            write_workspace(tmp_path, pipeline, settings=settings_for(datahub=datahub))
        )
        problems = await check_online(workspace)
        assert datahub.proposals == []
        assert all(problem.is_warning for problem in problems)
        return [problem.message for problem in problems]

    return check


@pytest.mark.parametrize(
    ("granted", "where", "step", "lacking"),
    [
        ({}, "{env: PROD}", "add_tag: new", None),
        ({"dataset": {"EDIT_ENTITY_TAGS"}}, "{env: PROD}", "add_tag: known", f"(EDIT_ENTITY) on {TABLE}"),
        ({"dataset": set()}, "{env: PROD}", "propagate", f"(EDIT_ENTITY) on {TABLE}"),
        ({"dataset": set()}, "{env: PROD}", "log", None),
        ({"dataset": set()}, "{type: tag}", "deprecate", None),
        ({"tag": set()}, "{env: PROD}", "add_tag: new", "(EDIT_ENTITY) on urn:li:tag:new"),
        ({"tag": set()}, "{env: PROD}", "add_tag: known", None),
        ({"incident": set()}, "{env: PROD}", "raise_incident", "(EDIT_ENTITY) on urn:li:incident:"),
        ({"corpuser": {"EDIT_ENTITY"}}, "{type: corpuser}", "add_tag: known", "(MANAGE_USERS_AND_GROUPS)"),
        ({"corpuser": {"UPDATE_USERS_AND_GROUPS"}}, "{type: corpuser}", "add_tag: known", None),
        (
            {"dataset": {"EDIT_ENTITY"}},
            "{env: PROD}",
            "emit: {aspect: subTypes, value: null}",
            "(DELETE_ENTITY)",
        ),
    ],
)
async def test_a_missing_privilege_is_named(datahub, warnings_of, granted, where, step, lacking):
    """Which privileges suffice is from API_PRIVILEGE_MAP and API_ENTITY_PRIVILEGE_MAP in PoliciesConfig."""
    datahub.put(TABLE, "status", {"removed": False})
    datahub.put("urn:li:tag:known", "tagProperties", {"name": "known"})
    datahub.put("urn:li:corpuser:ann", "corpUserInfo", {"active": True})
    datahub.privileges = granted
    assert [lacking in message for message in await warnings_of(where, step)] == [True] * bool(lacking)


async def test_what_is_in_use_without_an_entity_of_its_own_matches_something(datahub, warnings_of):
    datahub.put(TABLE, "globalTags", tags("Legacy"))
    datahub.put(TABLE, "ownership", ownership("ann"))
    on_column = {"editableSchemaFieldInfo": [{"fieldPath": "a", "globalTags": tags("PII")}]}
    datahub.put(TABLE, "editableSchemaMetadata", on_column)
    assert await warnings_of("{tags: [legacy, pii, unused], owners: ann}", "log") == [
        "this matches nothing today: DataHub has no tag called 'unused'"
    ]


@pytest.mark.parametrize(
    ("granted", "lacking"),
    [
        ({}, []),
        ({"dataset": {"EDIT_ENTITY_TAGS"}}, [TABLE]),
        ({"test": set()}, ["urn:li:test:mcl-actions-p"]),
    ],
)
async def test_publish_needs_to_edit_the_test_and_the_entities(tmp_path, datahub, granted, lacking):
    datahub.put(TABLE, "status", {"removed": False})
    datahub.privileges = granted
    rule = "name: p\nmust: {owners: {exists: true}}\npublish: true"
    workspace = load_workspace(write_workspace(tmp_path, rule, settings=settings_for(datahub=datahub)))
    found = [
        (each.line, each.message.split(" on ")[1].split(", so")[0]) for each in await check_online(workspace)
    ]
    assert found == [(3, urn) for urn in lacking]


async def test_the_quickstarts_system_user_lacks_no_privilege_though_no_policy_names_it(datahub, warnings_of):
    """DataHubAuthorizer lets it through first, and getGrantedPrivileges reads policies alone."""
    datahub.put(TABLE, "status", {"removed": False})
    datahub.privileges = {"dataset": set(), "tag": set()}
    assert len(await warnings_of("{env: PROD}", "add_tag: new")) == 2
    datahub.caller = "urn:li:corpuser:__datahub_system"
    assert await warnings_of("{env: PROD}", "add_tag: new") == []


@pytest.mark.parametrize(
    ("step", "lacking"),
    [
        ("raise_incident", "urn:li:incident:"),
        (
            "set_property: {property: 'urn:li:structuredProperty:p', value: x, target: column}",
            "urn:li:schemaField:",
        ),
        ("set_property: {property: 'urn:li:structuredProperty:p', value: x}", None),
        ("add_tag: {tag: 'urn:li:tag:t', target: column}", None),
    ],
)
async def test_an_editor_is_told_what_only_a_wider_policy_allows(datahub, warnings_of, step, lacking):
    """The Editor role in DataHub's boot/policies.json has Edit Entity on datasets, but not on these types."""
    datahub.put(TABLE, "status", {"removed": False})
    definition = {"qualifiedName": "p", "valueType": "urn:li:dataType:datahub.string", "entityTypes": []}
    datahub.put("urn:li:structuredProperty:p", "propertyDefinition", definition)
    datahub.privileges = {"incident": {"EDIT_ENTITY_INCIDENTS"}, "test": set(), "schemaField": set()}
    found = await warnings_of("{env: PROD}", step)
    assert [lacking in each and "Edit Entity on all resources" in each for each in found] == [True] * bool(
        lacking
    )


async def test_a_token_that_passes_for_the_guest_is_a_mistake(tmp_path, datahub):
    datahub.caller = "urn:li:corpuser:guest"
    settings = settings_for(datahub=datahub)
    settings["datahub"]["token"] = "an-expired-token"
    [problem] = await check_online(load_workspace(write_workspace(tmp_path, settings=settings)))
    assert "takes us for its guest" in problem.message and not problem.is_warning
