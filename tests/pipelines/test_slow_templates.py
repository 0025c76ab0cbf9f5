"""A template that is slow on a wide table fails alone. The processor's clock here ticks when it is read."""

import itertools
from types import SimpleNamespace

import pytest
import yaml

from mcl_actions.errors import Refused
from mcl_actions.templates import time_limit
from mcl_actions.templates.template import Template
from tests.rig import mcl
from tests.rig.harness import running

TICK = 0.00004
WIDE = mcl.dataset("wide")
AMONG_ALL = "entity.columns | map('upper') | list"


@pytest.fixture
def clock(monkeypatch):
    ticks = itertools.count()
    clock = SimpleNamespace(idle=0.0, thread_time=lambda: next(ticks) * TICK)
    clock.monotonic = lambda: clock.thread_time() + clock.idle
    monkeypatch.setattr(time_limit, "time", clock)
    return clock


def add_table(datahub, name, width):
    datahub.put(mcl.dataset(name), "schemaMetadata", mcl.schema(*(f"c{n}" for n in range(width))))


@pytest.mark.parametrize(
    "keys",
    [
        {"do": {"log": f"{{% for c in entity.columns if c in {AMONG_ALL} %}}{{% endfor %}}done"}},
        {"do": {"log": "{{ (entity.columns * 99) | select('in', entity.columns) | list | length }}"}},
        {"if": f"change.column | upper in {AMONG_ALL}", "do": {"log": "done"}},
        {"do": {"log": "done", "if": f"change.column | upper in {AMONG_ALL}"}},
        {"do": {"add_tag": {"tag": f"t{{{{ {AMONG_ALL} | length }}}}", "target": "column"}}},
    ],
    ids=["loop", "filters", "if", "step's if", "a write to each column"],
)
async def test_it_fails_alone(keys, clock, tmp_path, datahub):
    slow = yaml.safe_dump({"name": "slow", "when": "column.added", **keys})
    quick = "{name: quick, when: column.added, if: change.column != 'id', do: {log: done}}"
    async with running(tmp_path, slow, quick, datahub=datahub) as rig:
        add_table(datahub, "wide", 400)
        add_table(datahub, "narrow", 3)
        await rig.follow()
        outcomes = {(each.pipeline, each.entity == WIDE): each for each in rig.entries()}
    assert "a loop within a loop" in outcomes.pop(("slow", True)).reason
    assert [each.status for each in outcomes.values()] == ["done"] * 3


def test_after_one_failure_the_next_come_quickly_for_a_minute(clock):
    template = Template("{% for _ in range(count) %}{% endfor %}done")

    def seconds_to_fail():
        start = clock.thread_time()
        with pytest.raises(Refused):
            template.render({"count": 99_999})
        return round(clock.thread_time() - start, 1)

    assert [seconds_to_fail() for _ in range(3)] == [1.0, 0.1, 0.1]
    clock.idle += 60
    assert template.render({"count": 10_000}) == "done"


def test_time_spent_waiting_for_a_processor_does_not_count(clock):
    def starved():
        for item in range(5):
            clock.idle += 10
            yield item

    assert Template("{% for n in events %}{{ n }}{% endfor %}").render({"events": starved()}) == "01234"


def test_a_quick_template_may_run_for_any_number_of_columns(clock):
    template = Template("{{ count }}")
    with time_limit.SharedTime():
        assert {template.render({"count": 1}) for _ in range(15_000)} == {"1"}
