"""Our matching against the installed official framework's, and where we mean to differ."""

import json

import pytest
from datahub_actions.filter import match_util
from hypothesis import given
from hypothesis import strategies as st

from mcl_actions.compat import reading
from mcl_actions.compat.patterns import matches
from tests.rig import mcl
from tests.rig.official import CHANGE_LOG, ENTITY_CHANGE, change_log, entity_change, install, official

_SCALARS = st.sampled_from(
    [None, True, 1, 0, "1", "a", "A", "", "{}", '{"a": 1}', '{"a": "{\\"b\\": \\"a\\"}"}', "[1]"]
)
_VALUES = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


def selector_of(path):
    return reading.read(reading.parse(path, path.name), need_secrets=True).selector


def by_type(types):
    return [{"type": "event_type", "config": {"filter": types}}]


@given(_VALUES, _VALUES)
def test_patterns_match_as_the_official_ones_do(pattern, value):
    for each in (value, json.dumps(value), pattern, json.dumps(pattern)):
        assert matches(pattern, each) == match_util.matches(pattern, each)


@pytest.mark.parametrize("written", ["OWNER", "OWNERSHIP", ["TAG", "OWNER"]])
def test_the_two_spellings_of_the_owner_category_are_one(tmp_path, written):
    [path] = install(tmp_path, official(filter={"event_type": ENTITY_CHANGE, "event": {"category": written}}))
    passes = selector_of(path).passes
    assert [passes(entity_change(each)) for each in ("OWNER", "OWNERSHIP", "DOMAIN")] == [True, True, False]


@pytest.mark.parametrize(
    ("bodies", "passes"), [(None, True), ({}, True), ({"event": None}, True), ({"event": []}, False)]
)
def test_a_type_without_bodies_passes_on_type_alone(tmp_path, bodies, passes):
    selector = selector_of(install(tmp_path, official(filters=by_type({CHANGE_LOG: bodies})))[0])
    assert selector.wants("dataset", mcl.dataset(), "UPSERT", "status") is passes
    assert selector.passes(change_log("status", {})) is passes
    assert not selector.passes(entity_change())


def test_the_old_filter_drops_messages_before_decoding_as_the_new_one_does(tmp_path):
    body = {"aspectName": ["ownership", "domains"], "entityUrn": mcl.dataset("a"), "aspect": {"value": {}}}
    paths = install(
        tmp_path,
        official(filter={"event_type": CHANGE_LOG, "event": body}),
        official(filters=by_type({CHANGE_LOG: {"event": [body]}})),
        official(transform=[{"type": "__filter", "config": {"event_type": CHANGE_LOG, "event": body}}]),
    )
    for wants in (selector_of(path).wants for path in paths):
        assert wants("dataset", mcl.dataset("a"), "UPSERT", "domains")
        assert not wants("dataset", mcl.dataset("b"), "UPSERT", "domains")
        assert not wants("dataset", mcl.dataset("a"), "UPSERT", "status")
        assert not wants("", "", "PLATFORM", "entityChangeEvent")


def test_the_stock_executor_file_passes_only_its_own_executor(shared_data, monkeypatch):
    monkeypatch.setenv("EXECUTOR_ID", "remote")
    passes = selector_of(shared_data / "official-pipelines" / "docker-executor.yaml").passes
    requests = [
        change_log(
            "dataHubExecutionRequestInput", {"executorId": each}, urn="urn:li:dataHubExecutionRequest:1"
        )
        for each in ("remote", "default")
    ]
    assert list(map(passes, requests)) == [True, False]
