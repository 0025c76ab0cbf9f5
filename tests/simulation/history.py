"""One history: all that the world and people do to real engines on a real store, chosen by a seed."""

import asyncio
import itertools
import random
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from unittest import mock

from mcl_actions.events.event import Event
from mcl_actions.sandbox.gms.stand_in import DataHub
from mcl_actions.sandbox.inbox import Inbox
from mcl_actions.sandbox.jira import Jira
from mcl_actions.sandbox.server import Reply
from mcl_actions.store import mutes, pruning
from mcl_actions.store.database import StoreUnavailable
from mcl_actions.store.findings import rules
from mcl_actions.store.states import UNFINISHED
from tests.rig import mcl
from tests.rig.approvals import waiting
from tests.rig.harness import Clock, running
from tests.simulation import plans, suggestions
from tests.simulation.model import Model, Table
from tests.simulation.plans import DAY, HOUR, MINUTE
from tests.simulation.stewarding import Stewarding

MOVES = {
    "break_or_mend": 10,
    "break_or_mend_all": 3,
    "flap": 2,
    "vanish_or_return": 2,
    "remove_check": 1,
    "log_event": 4,
    "wait": 8,
    "sleep": 2,
    "mute": 3,
    "lift": 2,
    "waive": 2,
    "unwaive": 1,
    "answer": 2,
    "change_columns": 2,
    "answer_in_part": 3,
    "reopen": 2,
    "release": 1,
    "close_ticket": 1,
    "edit": 3,
    "rename": 1,
    "retire": 1,
    "move_files": 1,
    "prune": 1,
    "fail": 4,
    "refuse_writes": 1,
    "recover": 2,
    "die": 3,
    "join": 1,
}
_LENGTH = 24
_MOST_TIMERS = 12
"""In one wait. After them the clock leaps, or an outage of an hour would be probed hundreds of times."""


def on_postgres(seed):
    """One in ten, since they take longer."""
    return seed % 10 == 9


def without_real_waits():
    """A failed search is tried again in place, on the real clock."""
    return mock.patch("mcl_actions.datahub.search._TRIES", 1)


async def play(seed, root, state):
    """Returns what the model found wrong, after the moves that led to it. Nothing, if all was well."""
    with DataHub() as datahub, Inbox() as inbox, Jira() as jira:
        history = History(seed, root, state, datahub, inbox, jira)
        try:
            await history.play()
        finally:
            await history.stop_all()
    model = history.model
    return [*history.texts(), *history.log, *model.faults] if model.faults else []


class History(Stewarding):
    def __init__(self, seed, root, state, datahub, inbox, jira):
        self.random, self.clock = random.Random(seed), Clock()
        self.root, self.state = root, state
        self.datahub, self.inbox, self.jira = datahub, inbox, jira
        count = self.random.randint(1, 4)
        self.tables = [Table(f"db.t{n}", self.random.choice(("hive", "mysql"))) for n in range(count)]
        names = self.random.sample(list(plans.CONDITIONS), self.random.choice((1, 1, 2)))
        self.rules = [plans.made_up_rule(self.random, name) for name in names]
        ordinary = self.random.sample(list(plans.ORDINARY), self.random.choice((0, 1, 1)))
        self.model = Model(self.clock, self.tables, self.rules, ordinary)
        if self.random.random() < 0.4:
            self.model.suggestions = suggestions.Suggestions(self.model.require)
        self.rejected = []
        self.workers, self.stacks = [], []
        self.unread, self.logged = [], [0, 0]
        self.numbers = itertools.count(10)
        self.log = []
        self._listen()

    def _listen(self):
        def on_delivery(delivery):
            if delivery.service == "webhook":
                self.model.hear_by_webhook(delivery.to.rpartition("/")[2], delivery.payload)
            else:
                channel = next(
                    name for name, known in self.inbox._channels.items() if known == delivery.place[0]
                )
                self.model.hear_in_slack(channel, delivery.text)

        def before_write(proposals):
            for each in proposals:
                if each.aspect == "globalTags":
                    self.model.hear_of_write(each.urn.split(",")[1])

        self.inbox.on_delivery = on_delivery
        self.datahub.before_write = before_write
        self.jira.on_change = lambda ticket, text: self.model.hear_in_ticket(ticket.project, text)
        self.jira.clock = self.clock

    def texts(self):
        rules = [rule.written() for rule in self.rules if rule.state != "deleted"]
        return [*rules, *self._other_texts()] or [plans.ordinary_pipeline("plain")]

    def _other_texts(self):
        suggesting = [suggestions.PIPELINE] if self.model.suggestions else []
        return [*map(plans.ordinary_pipeline, self.model.ordinary), *suggesting]

    def note(self, text):
        self.log.append(f"{datetime.fromtimestamp(self.clock(), UTC):%d %H:%M:%S} {text}")

    async def play(self):
        self.datahub.put(plans.TAG, "tagProperties", {"name": "flagged"})
        for table in self.tables:
            self.datahub.put(table.urn, "status", {"removed": False})
            for rule in ("owned", "described"):
                self.set_failing(table, rule, self.random.random() < 0.4)
        self.set_columns([])
        await self.start_worker()
        for name in self.random.choices(list(MOVES), MOVES.values(), k=_LENGTH):
            self.note(name)
            await getattr(self, name)()
            await self.random.choice((self.work, self.work, self.work_a_little, self.take_in))()
            self.look_at_suggestions()
        await self.finish()

    # The workers.

    async def start_worker(self):
        settings = {
            "state": self.state,
            "datahub": {"loop_cap": 100},
            "connections": {"jira": {"jira": self.jira.connection}},
            "findings": {"scan_every": "12h"},
        }
        stack = AsyncExitStack()
        options = {"datahub": self.datahub, "inbox": self.inbox, "settings": settings, "clock": self.clock}
        self.workers.append(await stack.enter_async_context(running(self.root, *self.texts(), **options)))
        self.stacks.append(stack)

    async def stop_all(self):
        while self.stacks:
            await self.stacks.pop().aclose()

    @property
    def rig(self):
        return self.workers[0]

    def write(self, work):
        return self.rig.database.write_now(work)

    async def take_in(self):
        """As from Kafka: an event is read again, under the same key, until it has been stored."""
        for place, topic in enumerate(("versioned", "timeseries")):
            records = self.datahub.log.records[topic][self.logged[place] :]
            self.unread += [
                (f"{topic} {n}", Event(each)) for n, each in enumerate(records, self.logged[place])
            ]
            self.logged[place] += len(records)
        if not self.unread:
            return False
        await self.random.choice(self.workers).engine.take(self.unread)
        self.unread = []
        return True

    async def work(self):
        await self.take_in()
        while True:
            await asyncio.gather(*(each.run_due() for each in self.workers))
            if len(self.workers) > 1:  # What one left due, the other may not have seen.
                for each in self.workers:
                    await each.run_due()
            if not await self.take_in():
                return

    async def work_a_little(self):
        """So that the next move meets work at every stage."""
        await self.take_in()
        if len(self.workers) == 1:
            engine = self.rig.engine
            stages = (engine.monitor.judge_due, engine.monitor.follow_up_due, engine.scheduler.turn)
            for stage in itertools.islice(itertools.cycle(stages), self.random.randint(1, 9)):
                await stage()
                await asyncio.gather(*engine.scheduler._tasks)

    async def advance(self, seconds, most_timers=_MOST_TIMERS):
        end = self.clock.now + seconds
        await self.work()
        for timer in itertools.count():
            soonest = min(each.engine.next_at for each in self.workers)
            self.clock.now = min(end, max(soonest, self.clock.now + 0.01)) if timer < most_timers else end
            await self.work()
            if self.clock.now >= end:
                return

    async def die(self):
        """A worker loses the store after some transactions, with requests in flight, and is started again."""
        await self.break_or_mend()
        number = self.random.randrange(len(self.workers))
        worker, left = self.workers[number], iter(range(self.random.randint(0, 14)))
        write = worker.database._write

        def write_until_death(*arguments, **options):
            if next(left, None) is None:
                raise StoreUnavailable("the worker has died")
            return write(*arguments, **options)

        await self.take_in()
        worker.database._write = write_until_death
        with suppress(StoreUnavailable):
            await worker.run_due()
        await asyncio.gather(*worker.engine.scheduler._tasks)
        self.model.doubts += 1
        left = iter(())
        worker.engine.scheduler.store_error = None  # Or closing would wait for the store in real time.
        worker.engine.scheduler.wake()
        del self.workers[number]
        await self.stacks.pop(number).aclose()
        await self.start_worker()

    async def join(self):
        if self.state.startswith("postgresql") and len(self.workers) == 1:
            await self.work()
            await self.start_worker()

    # The catalogue.

    def set_failing(self, table, rule, is_failing):
        self.note(f"  {table.name} {'fails' if is_failing else 'passes'} {rule}")
        (table.failing.add if is_failing else table.failing.discard)(rule)
        self.model.upsets[rule] += 1
        if rule == "owned":
            self.datahub.put(table.urn, "ownership", mcl.ownership(*[] if is_failing else ["ann"]))
        elif rule == "described":
            self.datahub.put(table.urn, "datasetProperties", {"description": "" if is_failing else "Orders"})
        else:
            self._report_check(table, is_failing)

    def _report_check(self, table, is_failing):
        self.clock.now += 0.01
        check, time = self._check_of(table), round(self.clock.now * 1000)
        info = {"dataset": table.urn, "scope": "DATASET_ROWS", "operator": "_NATIVE_"}
        self.datahub.put(check, "assertionInfo", {"type": "DATASET", "datasetAssertion": info})
        self.datahub.put(check, "status", {"removed": False})
        run = {"timestampMillis": time, "runId": str(time), "assertionUrn": check, "asserteeUrn": table.urn}
        result = {"status": "COMPLETE", "result": {"type": "FAILURE" if is_failing else "SUCCESS"}}
        self.datahub.put(check, "assertionRunEvent", run | result)
        table.has_check = True
        table.is_unsure = not table.is_there or any(rule.state != "live" for rule in self.rules)

    def _check_of(self, table):
        return f"urn:li:assertion:check-{table.name[-1]}"

    async def break_or_mend(self):
        table, rule = self.random.choice(self.tables), self.random.choice(self.rules).name
        self.set_failing(table, rule, rule not in table.failing)

    async def break_or_mend_all(self):
        rule, is_failing = self.random.choice(self.rules).name, self.random.random() < 0.5
        for table in self.tables:
            self.set_failing(table, rule, is_failing)

    async def flap(self):
        table, rule = self.random.choice(self.tables), self.random.choice(self.rules).name
        for _ in range(self.random.randint(2, 5)):
            self.set_failing(table, rule, rule not in table.failing)
            await self.advance(self.random.choice((0.5, 5)))

    async def vanish_or_return(self):
        table = self.random.choice(self.tables)
        table.is_there, table.is_unsure = not table.is_there, True
        self.note(f"  {table.name} is there: {table.is_there}")
        self.model.upsets.update(rule.name for rule in self.rules)
        self.datahub.put(table.urn, "status", {"removed": not table.is_there})

    async def remove_check(self):
        table = self.random.choice(self.tables)
        if self.datahub.exists(self._check_of(table)):
            table.has_check = False
            self.model.upsets["checks"] += 1
            self.datahub.put(self._check_of(table), "status", {"removed": True})

    async def log_event(self):
        for _ in range(self.random.choice((1, 1, 3))):
            self._log_event(f"log.t{self.random.randrange(2)}", self.random.choice("ab"))

    def _log_event(self, table, tag):
        number = next(self.numbers)
        self.model.events[number] = (table, tag)
        self._note_muted()
        event = mcl.event("globalTags", mcl.tags(), mcl.tags(tag), urn=mcl.dataset(table), runId=str(number))
        self.unread.append((f"event {number}", event))

    def _note_muted(self):
        """A mute may skip any event that has not arrived yet."""
        for name in self.model.ordinary:
            arrived = {number for number, _, _ in self.model.arrivals[name]}
            for number, (table, _) in self.model.events.items():
                if number not in arrived and self.model.is_muted(name, table):
                    self.model.maybe_muted[name].add(number)

    # Time.

    async def wait(self):
        await self.advance(self.random.choice((1, 5, 40, 6 * MINUTE, 25 * MINUTE)))

    async def sleep(self):
        """No worker gets a turn meanwhile."""
        self.clock.now += self.random.choice((HOUR, 3 * HOUR, 14 * HOUR, 2 * DAY))

    # People.

    async def mute(self):
        pipeline = self.random.choice((None, *(rule.name for rule in self.rules), *self.model.ordinary))
        entity = self.random.choice((None, None, self.random.choice(self.tables).name))
        seconds = self.random.choice((5, 10 * MINUTE, 5 * HOUR, 30 * DAY))
        self.note(f"  {pipeline} on {entity} for {seconds}")
        mute = self.write(
            lambda tx: mutes.add(
                tx, pipeline=self._stored_name(pipeline), entity=entity, seconds=seconds, who="ann"
            )
        )
        self.model.mutes[mute.id] = (pipeline, entity, mute.until)
        self._note_muted()

    def _stored_name(self, name):
        """As people would find it in the store, which a rule that is deleted keeps from before."""
        stored = self.rig.database.read_now(lambda tx: rules.load(tx, "live"))
        return next((each.pipeline for each in stored if each.original_name == name), name)

    async def lift(self):
        for number in list(self.model.mutes):
            self.write(lambda tx, number=number: mutes.lift(tx, number, "ann"))
            del self.model.mutes[number]

    async def release(self):
        self.rig.operate_only("release", statuses=["held"])

    async def close_ticket(self):
        """A person mends a table and closes its ticket."""
        for ticket in [each for each in self.jira.tickets if each.is_open and "db." in each.title][:1]:
            table = next(each for each in self.tables if each.name in ticket.title)
            rule = next(each for each in self.rules if ticket.project.lower().startswith(each.name))
            await self.recover()
            if rule.state == "live" and not table.is_unsure:
                ticket.is_open = False
                self.set_failing(table, rule.name, False)
                await self.work()

    async def edit(self):
        rule = self.random.choice(self.rules)
        rule.edits += 1
        self.model.upsets[rule.name] += 1
        change = self.random.choice(("live", "live", "typo", "disabled", "deleted", "add", "drop", "narrow"))
        self.note(f"  {rule.name}: {change}")
        droppable = [step for step in rule.steps[1:] if step.action != "add_tag"]
        if change == "add" and len(rule.steps) < 4:
            action = self.random.choice(("slack", "webhook"))
            rule.steps.insert(0, plans.made_up_step(self.random, rule.name, action, next(self.numbers)))
        elif change == "drop" and droppable and rule.state == "live":
            rule.steps.remove(droppable[0])
            rule.dropped.append(droppable[0])
        elif change == "narrow":
            rule.is_narrowed = not rule.is_narrowed
        elif change not in ("add", "drop"):
            rule.state = change
            for table in self.tables:
                table.is_unsure = True
        await self._reload()

    async def rename(self):
        rule = self.random.choice(self.rules)
        if rule.state != "deleted":
            rule.renames += 1
            await self._reload()
            await self._catch_up()

    async def retire(self):
        for rule in self.rules:
            name = self._stored_name(rule.name)
            if self.write(partial(rules.retire, name=name, who="ann")):
                self.model.upsets[rule.name] += 1

    async def move_files(self):
        """The rules are away for a moment. No table changes, so no failing one should be told as closed."""
        await self.work()
        heard = self.model.false_closings
        kept = self._other_texts() or [plans.ordinary_pipeline("plain")]
        for each in self.workers:
            await each.edit(*kept)
        await self.work()
        await self._reload()
        await self._catch_up()
        await self.work()
        self.model.require(self.model.false_closings == heard, "a missing file was heard of as a closing")

    async def _catch_up(self):
        """In place of the seconds in which each worker learns of the others' reloads."""
        for each in self.workers if len(self.workers) > 1 else ():
            await each.edit(*self.texts())

    async def _reload(self):
        for each in self.workers:
            await each.edit(*self.texts())

    async def prune(self):
        self.write(lambda tx: pruning.prune(tx, keep=MINUTE))

    # Services.

    async def fail(self):
        server = self.random.choice((self.inbox, self.inbox, self.datahub, self.jira))
        status, times = self.random.choice((401, 429, 500, 503)), self.random.choice((1, 3, None))
        self.note(f"  {type(server).__name__} answers {status}, {times} times")
        if server is self.jira and times == 1:
            self.model.doubts += 1
            self.jira.lose_answer()
        elif server is self.datahub and status == 500:
            bad = self.random.choice(self.tables).name
            server.respond = lambda request: Reply(500) if bad in f"{request.target} {request.body}" else None
        else:
            server.fail(status, times=times, retry_after=90 if status == 429 else None)

    async def refuse_writes(self):
        self.datahub.respond = lambda request: (
            Reply(422) if b"globalTags" in request.body and "ingestProposal" in request.target else None
        )

    async def recover(self):
        for server in (self.inbox, self.datahub, self.jira):
            server.recover()
            server.respond = None
        await self.advance(2 * MINUTE)
        self.model.retried.update(each.pipeline for each in self.rig.entries(statuses=["failed"]))
        self.rig.operate_only("retry", statuses=["failed"])
        await self.advance(3 * MINUTE, most_timers=100)
        self.model.judge_promptness()

    async def finish(self):
        """The faults stop, and people clear whatever waits for them."""
        self.note("the end")
        for rule in self.rules:
            rule.state = "live"
            self.model.upsets[rule.name] += 1
        await self._reload()
        await self.lift()
        await self.recover()
        for table in self.tables:
            if table.is_unsure and table.has_check:
                self.set_failing(table, "checks", table.fails("checks"))
        for table, tag in set(self.model.events.values()):
            self._log_event(table, tag)
        await self.work()
        await self.finish_suggestions()
        for _ in range(2):
            self.clock.now += DAY + (12 * HOUR - self.clock.now) % DAY
            await self.advance(MINUTE, most_timers=100)
            while waiting(self.rig) or self.rig.entries(statuses=["held"]):
                self._decide(waiting(self.rig), "approved")
                await self.release()
                await self.advance(MINUTE, most_timers=100)
        if self.rig.entries(statuses=["running"]):  # A reminder that has just come due waits for its pace.
            await self.advance(10, most_timers=100)
        self._judge()

    def _judge(self):
        incidents = {
            urn: self.datahub.get(urn, "incidentInfo")
            for record in self.datahub.records
            if (urn := record["entityUrn"]).startswith("urn:li:incident:")
        }
        self.model.judge_the_end(
            open_tickets=[(each.project, each.title) for each in self.jira.tickets if each.is_open],
            active_incidents={
                (each["title"], each["entities"][0].split(",")[1])
                for each in incidents.values()
                if each["status"]["state"] == "ACTIVE"
            },
            tagged={
                each.name
                for each in self.tables
                if (self.datahub.get(each.urn, "globalTags") or {}).get("tags")
            },
        )
        left = [
            (each.pipeline, each.state, each.reason)
            for each in self.rig.entries(statuses=[*UNFINISHED, "failed"])
        ]
        self.model.require(not left, f"work is left: {left}")
