"""A few hundred histories, and proof that the model notices when one of the old faults is put back.

`make simulate` plays 10,000, and `python -m tests.simulation 1 SEED` plays one again.
"""

import inspect
import re

import pytest

from mcl_actions.delivery import claiming
from mcl_actions.pipelines.timing import Hours
from mcl_actions.store import follow_ups
from mcl_actions.store.states import EffectState
from mcl_actions.store.work import Outcome
from tests.simulation import history
from tests.simulation.history import on_postgres, play, without_real_waits
from tests.simulation.plans import EVERY

pytestmark = pytest.mark.slow


@pytest.fixture
def story_of(tmp_path, request):
    async def played(seed):
        root = tmp_path / str(seed)
        state = f"sqlite:///{root}/state.db"
        if on_postgres(seed):
            state = request.getfixturevalue("postgres").emptied_database()
        with without_real_waits():
            return "\n".join(await play(seed, root, state))

    return played


@pytest.mark.parametrize("seed", range(200))
async def test_a_history_leaves_the_outside_world_right(story_of, seed):
    assert await story_of(seed) == ""


def a_mute_skips_what_is_queued(patch):
    def skipped(effect, reason, delay):
        return Outcome(EffectState.SKIPPED, reason, effect.streak, was_attempted=False)

    patch.setattr(claiming, "postponed", skipped)


def each_missed_reminder_is_sent(patch):
    note_ending = follow_ups.note_ending

    def one_period_on(records, run, ending, now, **details):
        last = records[run.step_key].at if run.stage == "reminded" else now
        note_ending(records, run, ending, min(now, last + EVERY), **details)

    patch.setattr(follow_ups, "note_ending", one_period_on)


def a_retry_ignores_the_hours(patch):
    includes = Hours.includes

    def only_while_planning(hours, now):
        return "sending" in inspect.stack(0)[1].filename or includes(hours, now)

    patch.setattr(Hours, "includes", only_while_planning)


# Each has only the moves that bear on its fault, so a few histories are enough.
FAULTS = {
    a_mute_skips_what_is_queued: (
        {"mute": 2, "fail": 3, "break_or_mend": 4, "wait": 3, "lift": 1},
        "(does not have|is not yet told of) db",
    ),
    each_missed_reminder_is_sent: ({"break_or_mend": 1, "sleep": 1, "wait": 1}, "reminders piled up"),
    a_retry_ignores_the_hours: (
        {"fail": 3, "break_or_mend": 3, "log_event": 2, "sleep": 3, "wait": 1},
        "outside its hours",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_the_model_finds_a_fault_that_is_put_back(tmp_path, monkeypatch, fault):
    async def story(seed, folder):
        root = tmp_path / folder / str(seed)
        with without_real_waits():
            return "\n".join(await play(seed, root, f"sqlite:///{root}/state.db"))

    moves, complaint = FAULTS[fault]
    monkeypatch.setattr(history, "MOVES", moves)
    for seed in range(300):
        with monkeypatch.context() as patch:
            fault(patch)
            faulty = await story(seed, "faulty")
        if re.search(complaint, faulty):
            assert await story(seed, "sound") == ""
            return
    pytest.fail("no history showed it")
