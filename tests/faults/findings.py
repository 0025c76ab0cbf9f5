"""Two workers keep a rule's findings, and are killed in mid-scan and in mid-ticket.

The judges are the stand-in Jira and the webhook receiver. `make faults` runs the long form.
"""

import threading
from collections import Counter, defaultdict
from typing import NamedTuple

from mcl_actions.sandbox.inbox import Inbox
from mcl_actions.sandbox.jira import Jira
from tests.rig import mcl
from tests.rig.harness import settings_for, write_workspace
from tests.rig.waiting import eventually
from tests.rig.worker import QUICK_REBALANCE, WorkerProcess

RULE = """
name: owned
where: {type: dataset}
must: {owners: {exists: true}}
do: [{ticket: GOV}, webhook]
limit: {entities: 100000}
"""
ONE_FAILS_IN = 50
HOSTS = ("127.0.0.1", "localhost")
"""Each worker calls the stand-ins by one of these, which tells whose a request is."""
KILLS = {"scan": ("/api/graphql", 2), "creating": ("/issue", 5), "resolving": ("/transitions", 5)}
"""The sender of the nth POST to each path is killed. The request is then carried out, and never answered."""


class Verdict(NamedTuple):
    failing: int
    opened_once: int
    closed_once: int
    tickets: int
    with_one_ticket: int
    resolved_with_one_comment: int
    killed_while: list[str]

    @property
    def is_sound(self):
        return set(self[:-1]) == {self.failing} and sorted(self.killed_while) == sorted(KILLS)


class Fleet:
    """Starts a killed worker again, as a supervisor would."""

    def __init__(self, workers):
        self.workers, self.killed_while = workers, []
        self._posts, self._lock = Counter(), threading.Lock()

    def strike(self, request):
        for moment, (path, nth) in KILLS.items():
            if request.method == "POST" and request.path.endswith(path):
                with self._lock:
                    self._posts[moment] += 1
                    if self._posts[moment] == nth:
                        self.workers[request.headers["Host"].partition(":")[0]].kill()
                        self.killed_while.append(moment)

    def until(self, condition):
        def holds():
            with self._lock:
                for worker in self.workers.values():
                    if worker.process.poll() is not None:
                        assert worker.process.returncode == -9, worker.log[-4000:]
                        worker.start()
            return condition()

        eventually(holds, timeout=300)


def _worker(folder, host, datahub, inbox, jira, state):
    tracker = jira.connection | {"url": jira.origin.replace(HOSTS[0], host), "rate": "200/s"}
    settings = settings_for(
        datahub=datahub,
        inbox=inbox,
        state=state,
        source={"kafka": {"properties": QUICK_REBALANCE}},
        delivery={"lease": "2s"},
        connections={"jira": {"jira": tracker}},
    )
    settings["datahub"]["url"] = datahub.url.replace(HOSTS[0], host)
    return WorkerProcess(write_workspace(folder / host, RULE, settings=settings))


def survive_kills(folder, datahub, state, *, tables):
    """A scan's page is 1,000 tables, so there must be more for it to be killed with some stored."""
    urns = [mcl.dataset(f"db.t{number}") for number in range(tables)]
    failing = urns[::ONE_FAILS_IN]
    for number, urn in enumerate(urns):
        datahub.put(urn, "ownership", mcl.ownership(*["ann"] if number % ONE_FAILS_IN else []))

    def told(stage):
        """By entity, the ids of its webhooks. A repeat after a crash has the same id."""
        ids = defaultdict(set)
        for each in (each.payload for each in list(inbox.webhooks)):
            if each["type"] == f"finding.{stage}":
                ids[each["data"]["entity"]["urn"]].add(each["data"]["id"])
        return ids

    def is_idle():
        ready = [each for each in fleet.workers.values() if each.get("/readyz")[0] == 200]
        return ready and ready[0].metric("unfinished_executions") == 0

    with Inbox() as inbox, Jira() as jira:
        fleet = Fleet({host: _worker(folder, host, datahub, inbox, jira, state) for host in HOSTS})
        jira.writes_a_minute = 1_000_000
        datahub.respond = jira.respond = fleet.strike
        with fleet.workers[HOSTS[0]], fleet.workers[HOSTS[1]]:
            fleet.until(lambda: len(told("opened")) == len(failing) <= len(jira.tickets) and is_idle())
            for urn in failing:
                datahub.put(urn, "ownership", mcl.ownership("ann"))
            fleet.until(lambda: not any(each.is_open for each in jira.tickets))
            fleet.until(lambda: len(told("closed")) == len(failing) and is_idle())
    titles = Counter(ticket.title.partition(":")[0] for ticket in jira.tickets)
    opened, closed = told("opened"), told("closed")
    return Verdict(
        failing=len(failing),
        opened_once=sum(len(opened[urn]) == 1 for urn in failing),
        closed_once=sum(len(closed[urn]) == 1 for urn in failing),
        tickets=len(jira.tickets),
        with_one_ticket=sum(titles[urn.split(",")[1]] == 1 for urn in failing),
        resolved_with_one_comment=sum(not each.is_open and len(each.comments) == 1 for each in jira.tickets),
        killed_while=fleet.killed_while,
    )
