"""The moves of people who decide: waivers and answers, and taking either back."""

from mcl_actions.errors import InputError
from mcl_actions.store import deciding
from mcl_actions.store.findings import findings
from tests.rig import mcl
from tests.rig.approvals import decide, tagged_columns, waiting
from tests.simulation import suggestions
from tests.simulation.plans import HOUR, MINUTE


def _rule_of(named):
    """Its first name, which a rename adds to."""
    return named.pipeline.partition("-")[0]


def _columns_of(approval):
    return {place: approval.request.effects[place]["summary"]["column"] for place in approval.included}


class Stewarding:
    """Part of `History`."""

    async def waive(self):
        table, rule = self.random.choice(self.tables), self.random.choice(self.rules).name
        until = self.clock() + self.random.choice((30, 30 * MINUTE, 4 * HOUR))
        self.note(f"  {table.name} for {rule}, {until - self.clock():.0f} s")
        self.model.waivers[rule, table.name] = until
        search = findings.Search(pipeline=self._stored_name(rule), entity=table.urn)
        self.write(lambda tx: findings.waive(tx, search, reason="Later", until=until, who="ann"))

    async def unwaive(self):
        """Whatever was waived must then be told of as promptly as the rest."""
        await self.waive()
        await self.random.choice((self.work, self.work_a_little))()
        self.write(lambda tx: findings.unwaive(tx, findings.Search(), who="ann"))
        # One that has closed keeps its waiver, in case it relapses.
        closed = {
            (_rule_of(each), each.entity.split(",")[1]) for each in self.rig.findings(statuses=["closed"])
        }
        for key, until in self.model.waivers.items():
            if key not in closed:
                self.model.waivers[key] = min(until, self.clock())

    async def answer(self):
        asked = [each for each in waiting(self.rig) if each.pipeline != "suggest"][:2]
        verdict = self.random.choice(("approved", "approved", "approved", "rejected"))
        if verdict == "rejected":
            self.model.refused.update(map(_rule_of, asked))
            self.rejected += [each.request.id for each in asked]
        self._decide(asked, verdict)

    def _decide(self, asked, verdict):
        if verdict == "approved":
            self.model.yeses.update((_rule_of(each), each.request.entity["name"]) for each in asked)
        decide(self.rig, asked, verdict)

    async def change_columns(self):
        """A column that goes and comes back is suggested again, while its first request may still wait."""
        if self.model.suggestions:
            for _ in range(self.random.randint(1, 3)):
                self.set_columns(self.random.sample(suggestions.COLUMNS, self.random.choice((0, 1, 2, 3, 3))))
                await self.random.choice((self.work, self.work_a_little))()

    def set_columns(self, columns):
        self.note(f"  the columns are {columns}")
        self.datahub.put(suggestions.TABLE, "schemaMetadata", mcl.schema(*columns))

    async def answer_in_part(self):
        await self.change_columns()
        for asked in self.waiting_suggestions()[:1]:
            columns = list(_columns_of(asked).values())
            self.say_yes_to(asked, self.random.sample(columns, self.random.randint(0, len(columns))))

    def say_yes_to(self, asked, chosen):
        columns = _columns_of(asked)
        refused = set(columns.values()) - set(chosen)
        self.note(f"  yes to {chosen}, no to {sorted(refused)}")
        self.model.suggestions.answered(asked.request.id, chosen, refused)
        self.rejected += [asked.request.id] * bool(refused)
        only = [place for place, column in columns.items() if column in chosen]
        decide(self.rig, [asked], "approved" if chosen else "rejected", only=only)

    async def reopen(self):
        decider = deciding.Decider("ann", is_operator=True)
        while self.rejected:
            request = self.rejected.pop()
            try:
                told = self.write(lambda tx, request=request: deciding.reopen(tx, request, decider))
            except InputError as error:  # It was pruned, and was not about a write.
                told = str(error)
            self.note(f"  {told}")
            columns = self.model.suggestions.bans.pop(request, None) if self.model.suggestions else None
            if columns and "waits again" in told:
                asked = [set(_columns_of(each).values()) for each in self.waiting_suggestions()]
                self.model.require(columns in asked, f"{columns} were reopened, but {asked} wait")

    def waiting_suggestions(self):
        return [each for each in waiting(self.rig) if each.pipeline == "suggest"]

    def look_at_suggestions(self):
        if model := self.model.suggestions:
            model.see_waiting([list(_columns_of(each).values()) for each in self.waiting_suggestions()])
            model.see_tagged(tagged_columns(self.datahub, suggestions.TABLE))

    async def finish_suggestions(self):
        if not self.model.suggestions:
            return
        await self.reopen()
        for columns in ((), suggestions.COLUMNS):
            self.set_columns(columns)
            await self.advance(MINUTE, most_timers=100)
        self.look_at_suggestions()
        for asked in self.waiting_suggestions():
            self.say_yes_to(asked, list(_columns_of(asked).values()))
        await self.advance(MINUTE, most_timers=100)
        self.model.suggestions.judge_the_end(tagged_columns(self.datahub, suggestions.TABLE))
