"""In each case, ‸ marks where the problem must point."""

import pytest

from mcl_actions.errors import InputError
from mcl_actions.workspace.workspace import inspect_workspace, load_settings, load_workspace

USUAL = {"name": "name: p", "when": "when: owner.removed", "do": "do: [log]"}

ERRORS = [
    ("do:\n  - slack:\n      to: ‸#gov", "start of a comment"),
    ("do:\n  - slack: {to: [owners, ‸#gov]}\n  - log", "start of a comment"),
    ("do:\n  - slack:\n      to:\n        - ‸#gov", "start of a comment"),
    ("where: {urn: [‸urn:li:dataset:(urn:li:dataPlatform:hive,db.t,PROD)]}", "splits at its commas"),
    ("where:\n  name: ‸*_pii", "start of an alias"),
    ("where:\n  name: [a, ‸*.tmp]", "start of an alias"),
    ("do:\n  - log: ‸{{ entity.name }}", "must be in quotes"),
    ("do:\n  - log: ‸{{ entity.name }} changed", "must be in quotes"),
    ("do:\n  - log: {text: ‸see {{ entity.name }}}", "must be in quotes"),
    ("do:\n  - log: ‸Warning: gone", "must be in quotes"),
    ("do:\n  - slack: {to: ‸@ann}", "must be in quotes"),
    ("do:\n  - slack: ‸\u201cowners\u201d", "curly quotes"),
    ("where:\n  env: PROD\n  ‸env: DEV", "twice, first on line 2"),
    ("where:\n‸\tenv: PROD", "tabs"),
    ("where:\n‸\xa0\xa0env: PROD", "no-break space"),
    ("‸```yaml", "code fence"),
    ("where:\n  name: ‸!tmp", "{not: ...}"),
    ('where: {name: {regex: "a‸\\d"}}', "single quotes"),
    ("where: ‸{env: PROD", "not closed"),
    ("‸wehre: {env: PROD}", "did you mean 'where'"),
    ("when: ‸owner.remove", "did you mean 'owner.removed'"),
    ("when: ‸column", "did you mean 'column.*'"),
    ("when: {‸column.added: {column: x}}", "write `change: column.added`"),
    ("when: {change: tag.added, ‸owner: x}", "not a field of tag.added"),
    ("when: {change: tag.added, ‸env: PROD}", "belongs under `where`"),
    ("where: {‸tag: pii}", "the entity's field is 'tags'"),
    ("where: {name: {‸rejex: x}}", "did you mean 'regex'"),
    ("where: {name: {regex: ‸'('}}", "not a regular expression"),
    ("where: {name: {regex: ‸'((a{999}){999}){999}'}}", "too large"),
    ("where: {deprecated: ‸maybe}", "true or false"),
    ("where:\n  ‸domain:", "{exists: false}"),
    ("use: ‸nope", "not the name of a filter"),
    ("if: entity.‸ownrs", "did you mean 'owners'"),
    ("if: ‸entity.env = 'PROD'", "to compare, write =="),
    ("wait: ‸5", "not a length of time"),
    ("digest: {every: 1d, by: ‸domian}", "did you mean 'domain'"),
    ("digest: {‸evry: 1d}", "did you mean 'every'"),
    ("mode: ‸dryrun", "did you mean 'dry_run'"),
    ("name: ‸undecodable", "choose another"),
    ("do: [‸slak]", "did you mean 'slack'"),
    ("do:\n  - add_tag:\n    ‸tag: pii", "indent it under `add_tag`"),
    ("do:\n  - add_tag: pii\n    ‸force: true", "as in `add_tag: {tag: ..., force: ...}`"),
    ("do:\n  - ‸add_tag: {target: column}", "'tag' is missing"),
    ("do:\n  - webhook: {via: ‸slack}", "is a slack connection"),
    ("do:\n  - ‸teams: {}", "has none"),
    ("do:\n  - log: |\n      a column\n      {{ change.‸column }}", "not a field of owner.removed"),
    ("do:\n  - propagate: {where: {‸typ: dataset}}", "did you mean 'type'"),
    ("tests:\n  - {given: {after: {‸tag: [x]}}, expect: nothing}", "did you mean 'tags'"),
    ("tests:\n  - {given: {after: {tags: [x]}}, expect: ‸nothin}", "did you mean 'nothing'"),
    ("tests:\n  - {given: {after: {tags: [x]}}, expect: ‸none}", "did you mean 'nothing'"),
    ("tests:\n  - {given: ‸{after: {run: failed}}, expect: log}", "{type: dataJob}"),
    ("where: {‸environment: PROD}", "did you mean 'env'"),
    ("‸filter: {env: PROD}", "did you mean 'where'"),
    ("do:\n  - slack: {to: owners, ‸message: hi}", "did you mean 'text'"),
    ("do:\n  - ‸email: ann@example.com", "did you mean 'notify'"),
    ("where: {env: {‸in: [PROD, DEV]}}", "a list matches any"),
    ("where: {name: {‸starts_with: db}}", '"text*"'),
    ("digest: ‸daily", "its keys are every, at"),
]

WARNINGS = [
    ("where: {env: ‸NO}", "true or false"),
    ("digest: {every: 1d, at: ‸9:00}", "number of seconds"),
    ("where: {name: ‸1.10}", "lose a zero"),
    ("do:\n  - log: see ‸#gov", "as a comment"),
    ("do:\n  - log: ‸${HOME}", "only in mcl-actions.yaml"),
    ("do:\n  - log: ‸lookup('teams', entity.name).team", "stands between {{ and }}"),
    ("where: {type: ‸table}", "can never match"),
    ("where: {env: ‸production}", "did you mean 'PROD'"),
    ("where: {‸aspects.staus.removed: true}", "did you mean 'status'"),
    ("where: {name: ‸^db}", "is a glob"),
    ("where: {type: dashboard, env: ‸PROD}", "has no env"),
    ("where: {owners: ‸{exists: false}}", "owners_left: 0"),
    ("where: {env: ‸PROD}\nunless: {env: [DEV, P*]}", "`unless` takes out all"),
    ("unless: {column: ‸id}", "none of the changes"),
    ("when: {change: owner.removed, owners_left: ‸{gt: 5, lt: 2}}", "nothing lies between"),
    ("where: {aspect: ‸status}", "come from ownership"),
    ("where: {name: ‸'%orders%'}", "the wildcard is *"),
    ("where: {tags: ‸'!pii'}", "{not: ...}"),
    ("where:\n  platform: ‸hive, snowflake", "as a list"),
    ("where:\n  env: ‸PROD or DEV", "as a list"),
    ("do:\n  - log: ‸see {entity.name}", "{{ entity.name }}"),
    ("if: entity.env == '‸prod'", "is not 'PROD'"),
    ("if: event.origin in ['api', '‸UI']", "is not 'ui'"),
    ("if: change.owner != '‸ann'", "holds URNs"),
    ("if: ('‸pii' in entity.tags)", "holds URNs"),
    ("if: change.kind == '‸owner.added'", "not a kind of change here"),
    ("do:\n  - log: x\n    if: entity.domain == '‸Finance'", "`entity.domain | name`"),
]

SOUND = [
    "if: ('pii' in entity.tags | name)",
    "if: ('urn:li:tag:pii' in entity.tags)",
    "if: ('ann' in change.owner)",
    "if: ('DATAOWNER' in change.owner_types)",
    "if: entity.env | lower == 'prod' and change.kind == 'owner.removed' and entity.domain != ''",
    "when: run.failed\nif: entity.env == 'prod'",
    "where: {description: '100%', domain: 'Sales, EMEA'}",
    "do:\n  - log: '{{ entity.name }} {{entity.env}}'",
]


def pipeline_with(part):
    """The text, and the line and column of its mark."""
    key = part.replace("‸", "").partition(":")[0]
    text = "\n".join([part, *(line for name, line in USUAL.items() if name != key)]) + "\n"
    before = text[: text.index("‸")].split("\n")
    return text.replace("‸", ""), (len(before), len(before[-1]) + 1)


@pytest.mark.parametrize(("part", "message"), ERRORS + WARNINGS)
def test_one_mistake_gives_one_message_at_its_place(problems, part, message):
    text, place = pipeline_with(part)
    (problem,) = problems(text)
    assert message in problem.message
    assert (problem.file, problem.line, problem.column) == ("pipelines/pipeline-0.yaml", *place)
    assert problem.text == text.split("\n")[problem.line - 1]
    assert problem.is_warning is ((part, message) in WARNINGS)


@pytest.mark.parametrize("part", SOUND)
def test_what_only_resembles_a_mistake_passes(problems, part):
    assert problems(pipeline_with(f"‸{part}")[0]) == []


def test_a_named_filter_is_warned_of_a_futile_comparison(problems):
    (problem,) = problems(files={"filters/f.yaml": "name: f\nif: change.tag == 'pii'"})
    assert (problem.file, problem.line, problem.is_warning) == ("filters/f.yaml", 2, True)


def test_every_mistake_shows_in_one_pass(write):
    text = """\
        name: p
        when: owner.remove
        where: {name: *_pii, tpye: dataset}
        digest: {every: 1d, by: ownrs}
        do:
          - slack: {to: #gov, txt: hi}
          - log: {{ entity.nme }}
        """
    root = write(text, "name: P\nwhen: tag.added\ndo: log", files={"filters/f.yaml": "name: f\nuse: f"})
    with pytest.raises(InputError) as raised:
        load_workspace(root)
    lines = [(problem.file[-6:], problem.line) for problem in raised.value.problems]
    assert lines == [("f.yaml", 2), *[("0.yaml", line) for line in (2, 3, 3, 4, 6, 6, 7, 7)], ("1.yaml", 1)]
    assert "pipelines/pipeline-0.yaml:2:7: error: 'owner.remove'" in str(raised.value)


@pytest.mark.parametrize(
    "connection",
    [
        "slack: {token: hunter2-hunter2, tokn: hunter2}",
        "slack: {token: hunter2",
        "slack: {token: *hunter2}",
        "slack:\n      token:hunter2",
        "slack: {token: x, timeout: '${PASSWORD}'}",
        "slack: {token: x, timeout: hunter2-hunter2}",
        "slack: {token: '${hunter2'}",
        "webhook:\n      url: ftp://user:hunter2@example.com",
        "webhook: hunter2",
        "slack: {token:hunter2}",
        "slack: {token: abc,hunter2}",
    ],
)
def test_no_value_of_the_settings_is_repeated(tmp_path, monkeypatch, connection):
    monkeypatch.setenv("PASSWORD", "hunter2")
    (tmp_path / "mcl-actions.yaml").write_text(f"connections:\n  mine:\n    {connection}\n")
    with pytest.raises(InputError, match=r"mcl-actions.yaml:\d+:\d+") as raised:
        load_settings(tmp_path)
    assert "hunter2" not in str(raised.value)


def test_a_map_may_have_all_its_entries_commented_out(tmp_path):
    text = "datahub:\n  headers:\n    # a: b\nsource:\n  kafka:\n    properties:\n      # a: b\n"
    (tmp_path / "mcl-actions.yaml").write_text(text)
    settings = load_settings(tmp_path)
    assert (settings.datahub.headers, settings.source.kafka.properties) == ({}, {})


def test_a_setting_with_no_value_is_pointed_at(tmp_path):
    (tmp_path / "mcl-actions.yaml").write_text("datahub:\n  write:\n")
    with pytest.raises(InputError, match=r"mcl-actions.yaml:2:3: error: this has no value\n +write:"):
        load_settings(tmp_path)


def test_an_unset_variable_stops_a_worker_but_not_a_check(write, monkeypatch):
    monkeypatch.delenv("NOT_SET", raising=False)
    unset = "${NOT_SET}"
    settings = {"listen": unset, "connections": {"s": {"slack": {"token": unset, "api_url": unset}}}}
    root = write("name: p\nwhen: tag.added\ndo: {slack: {to: owners, via: s}}", settings=settings)
    with pytest.raises(InputError, match="the variable NOT_SET is not set"):
        load_workspace(root)
    workspace = load_workspace(root, need_secrets=False)
    assert len(workspace.warnings) == 3
    assert workspace.pipelines[0].steps[0].connection == "s"


async def test_variables_are_filled_in_and_other_dollars_stay(write, monkeypatch):
    monkeypatch.setenv("PORT", "9999")
    settings = {"listen": "${NO_HOST:-127.0.0.1}:${PORT}", "datahub": {"token": "pa$$word$PORT\\x"}}
    loaded = load_settings(write(settings=settings))
    assert (loaded.listen, await loaded.datahub.token.reveal()) == ("127.0.0.1:9999", "pa$$word$PORT\\x")


def test_a_wrong_default_from_the_environment_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DATAHUB_GMS_URL", "gms:8080")
    with pytest.raises(InputError, match=r"url.* environment.*write a URL"):
        load_settings(tmp_path)


def test_an_unset_variable_does_not_excuse_the_whole_file(tmp_path):
    (tmp_path / "mcl-actions.yaml").write_text("${NOT_SET_ANYWHERE}")
    with pytest.raises(InputError, match="write a map"):
        load_settings(tmp_path)


def test_pipelines_can_be_checked_without_the_operators_file(write):
    root = write("name: p\nwhen: tag.added\ndo: [{webhook: {via: audit}}, {slack: owners}]")
    (root / "mcl-actions.yaml").unlink()
    assert inspect_workspace(root, need_secrets=False).problems == []
    assert len(inspect_workspace(root, need_secrets=True).problems) == 2


def test_via_is_needed_only_among_several(problems):
    hook = {"webhook": {"url": "http://127.0.0.1:1/"}}
    text = "name: p\nwhen: tag.added\ndo: webhook"
    assert problems(text, settings={"connections": {"a": hook}}) == []
    (problem,) = problems(text, settings={"connections": {"a": hook, "b": hook}})
    assert "choose with `via`: a, b" in problem.message


def test_an_empty_file_is_warned_of(problems):
    assert [(each.message, each.is_warning) for each in problems("")] == [
        ("this file holds no pipeline", True)
    ]


def test_the_platform_api_is_warned_of(problems):
    (problem,) = problems(settings={"datahub": {"write": "Platform"}})
    assert problem.is_warning
    assert "race a person's edit" in problem.message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "name: a\nwhen: &on tag.added\ndo: log\n---\nname: b\nwhen: *on\ndo: log",
            "anchors do not cross ---",
        ),
        ("name: a\nwhen: *on\nunless: &on tag.added\ndo: log", "must come after"),
        ("name: a\nwhen: &kinds tag.added\nunless: *kind\ndo: log", "did you mean *kinds"),
        ("name: a\nsource: {type: kafka}", "the key 'action' is missing"),
        ("name: a\naction: {type: hello_world}", "the key 'source' is missing"),
        ("name: a\nsource: {type: kafka}\nactions: {type: slack}", "did you mean 'action'"),
        ("name: a\nwhen: tag.added\nwhere: {type: container, name: sales*}\ndo: log", "`display_name`"),
    ],
)
def test_a_file_gets_the_one_message_that_names_its_cause(problems, text, message):
    [problem] = problems(text)
    assert message in problem.message
