"""The architecture page draws the states that the store has."""

import re
from pathlib import Path

import pytest

from mcl_actions.store.lanes import move
from mcl_actions.store.states import EXECUTION_MOVES, EffectState, ExecutionState

PAGE = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(encoding="utf-8")
NOT_DRAWN = {ExecutionState.SUSPENDED, ExecutionState.DISCARDED}


def test_the_diagram_has_every_move_and_no_other():
    boxes = re.findall(r'state "(.+)" as (\w+)', PAGE)
    box_of = {state: box for states, box in boxes for state in states.split(", ")}
    moves = {
        (box_of.get(source, source.value), box_of.get(target, target.value))
        for source, targets in EXECUTION_MOVES.items()
        for target in targets
        if not NOT_DRAWN & {source, target}
    }
    assert set(re.findall(r"(\w+) --> (\w+)", PAGE)) == {(old, new) for old, new in moves if old != new}


def test_the_page_names_the_states_that_it_does_not_draw():
    assert [state for state in (*NOT_DRAWN, *EffectState) if f"`{state}`" not in PAGE] == []


def test_a_move_that_is_not_listed_is_refused():
    with pytest.raises(ValueError, match="executions cannot go from done to queued"):
        move(ExecutionState.QUEUED, ExecutionState.DONE)
