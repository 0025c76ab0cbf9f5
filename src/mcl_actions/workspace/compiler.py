"""From YAML documents to pipelines, with every mistake noted on the way."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from mcl_actions.actions.registry import Registry
from mcl_actions.actions.tickets.step import TICKETS_A_PERIOD
from mcl_actions.actions.writes.propagate import Propagate
from mcl_actions.changes.kinds import KINDS, usual_once_per
from mcl_actions.documents.document import Document
from mcl_actions.documents.mistakes import Mistake, Mistakes, Place, nearest, unknown
from mcl_actions.documents.problems import Problem
from mcl_actions.documents.validation import validated
from mcl_actions.filters.conditions import AnyOf
from mcl_actions.filters.parser import ConditionParser
from mcl_actions.pipelines.criteria import Clause, Criteria, If
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.steps import NativeStep
from mcl_actions.pipelines.timing import Limit
from mcl_actions.templates.warnings import warnings_of
from mcl_actions.workspace.definition import write_definition
from mcl_actions.workspace.example_reader import read_examples
from mcl_actions.workspace.forms import FilterForm, PipelineForm
from mcl_actions.workspace.lint import lint, misnamed_fields
from mcl_actions.workspace.lint_writes import (
    lacking_aspects,
    refused_values,
    stricter_for_writes,
    unreadable_aspects,
)
from mcl_actions.workspace.settings_file import Declared
from mcl_actions.workspace.shared_files import SharedFiles, Used
from mcl_actions.workspace.step_reader import Results, StepReader, read_if
from mcl_actions.workspace.tracking_reader import (
    hash_of_conditions,
    keeps_findings,
    misplaced_keys,
    read_tracking,
)

Form = TypeVar("Form", bound=FilterForm)


@dataclass(slots=True)
class _Conditions:
    """What a pipeline and a named filter have in common."""

    document: Document
    clauses: list[Clause] = field(default_factory=list)
    ifs: list[If] = field(default_factory=list)
    uses: list[tuple[Place, str]] = field(default_factory=list)


def _items(written: Any, key: str) -> list[tuple[Place, Any]]:
    value = written.get(key)
    if isinstance(value, list):
        return [((key, number), item) for number, item in enumerate(value)]
    return [] if value is None else [((key,), value)]


def _incomplete_official_file(written: dict[str, Any]) -> Mistake | None:
    """One with both `source` and `action` never gets here."""
    if written.keys() & {"when", "must", "report", "do"}:
        return None
    for has, lacks in (("source", "action"), ("action", "source")):
        if has in written and (
            has == "source" or (isinstance(written[has], dict) and "type" in written[has])
        ):
            why = f"with `{has}`, this is a file of the official framework"
            if close := nearest(lacks, written.keys() - {"options"}, likeness=0.75):
                return Mistake((close,), f"'{close}' is not a key here; did you mean '{lacks}'?", on_key=True)
            return Mistake((), f"the key '{lacks}' is missing; {why}")
    return None


def _ticket_limit(limit: Limit) -> Limit:
    is_set = "entities" in limit.model_fields_set
    return limit if is_set else limit.model_copy(update={"entities": TICKETS_A_PERIOD})


@dataclass(slots=True)
class Compiler:
    """Give it the filters first. Its pipelines are fit to run only if `problems` holds no error."""

    registry: Registry
    connections: Declared
    ui_url: str
    problems: list[Problem]
    shared: SharedFiles = field(default_factory=lambda: SharedFiles({}, []), kw_only=True)
    has_every_filter: bool = True
    """False if a file of filters could not be read, so that a name which is not known proves nothing."""
    is_stored: bool = False
    """Whether its documents come from the store, where an earlier release may have put them."""
    _filters: dict[str, _Conditions] = field(default_factory=dict)
    _pipelines: dict[str, Document] = field(default_factory=dict)

    def add_filters(self, documents: Sequence[Document]) -> None:
        taken: dict[str, Document] = {}
        read = []
        for document in documents:
            mistakes: list[Mistake] = []
            if self._is_map(document, "a filter is a map of `name` and `where`, `unless`, `if` or `use`"):
                self._form(FilterForm, document, taken, mistakes)
                read.append(self._conditions(document, mistakes))
                for condition in read[-1].ifs:
                    mistakes += warnings_of(condition.expression.usage, KINDS, condition.place)
                self._filters.setdefault(str(document.data.get("name", "")).casefold(), read[-1])
            self.problems += document.locate(self._that_count(mistakes))
        for conditions in read:
            self._used_by(conditions)

    def pipeline(
        self, document: Document, stored: Sequence[str | None] | None = None
    ) -> NativePipeline | None:
        """`stored` has the connections of a stored revision, whose tests are not read."""
        if not self._is_map(
            document, "a pipeline is a map of `name`, `when` and `do`; put --- between several"
        ):
            return None
        written = document.data
        if mistake := _incomplete_official_file(written):
            self.problems += document.locate([mistake])
            return None
        mistakes: list[Mistake] = []
        form = self._form(PipelineForm, document, self._pipelines, mistakes)
        own = self._conditions(document, mistakes)
        filters = self._used_by(own)
        reader = ConditionParser(self.registry.for_conditions, mistakes)
        when = reader.read("when", written["when"], ("when",)) if "when" in written else AnyOf([])
        criteria = Criteria(
            Clause("when", when, document),
            [clause for each in (own, *filters) for clause in each.clauses],
            [condition for each in (own, *filters) for condition in each.ifs],
        )
        tracking = None
        if keeps_findings(written):
            tracking = read_tracking(document, form, criteria, self.registry.for_conditions, mistakes)
            tables = criteria.tables | tracking.tables
            documents = [each.document for each in (own, *filters)]
            tracking = replace(
                tracking, conditions=hash_of_conditions(documents, self.shared.texts_of(Used(tables)))
            )
        steps, results = self._steps(document, stored, mistakes)
        tests = [] if stored else read_examples(_items(written, "tests"), self.registry, results, mistakes)
        mistakes += misplaced_keys(written, steps, tests)
        is_when_sound = not any(each.place[:1] == ("when",) and not each.is_warning for each in mistakes)
        closing = tracking.until.kinds if tracking and tracking.until else frozenset()
        kinds = when.kinds | closing if when.kinds and is_when_sound else KINDS
        mistakes += misnamed_fields(document, kinds, [*own.ifs, *(tracking.ifs if tracking else ())], steps)
        mistakes += refused_values(steps) if stored is None else ()
        mistakes = self._that_count(mistakes)
        pipeline = None
        if form and all(mistake.is_warning for mistake in mistakes):
            pipeline = NativePipeline(
                name=form.name,
                description=(form.description or "").strip(),
                definition=write_definition(
                    document, [each.document for each in filters], [step.connection for step in steps]
                ),
                formerly=[
                    *form.formerly,
                    *(
                        name
                        for it in steps
                        if isinstance(it.action, Propagate)
                        for name in it.action.formerly
                    ),
                ],
                mode=form.mode,
                severity=form.severity,
                wait=0.0 if tracking else form.wait or 0.0,
                once_per=None if tracking else form.once_per or usual_once_per(when.kinds),
                digest=None if tracking or form.report else form.digest,
                timetable=form.digest if tracking or form.report else None,
                report=form.report,
                limit=form.limit,
                ticket_limit=_ticket_limit(form.limit),
                steps=steps,
                criteria=criteria,
                tracking=tracking,
                document=document,
                ui_url=self.ui_url,
                tests=tests,
            )
            mistakes += [*lint(pipeline), *lacking_aspects(pipeline)]
            mistakes += self._that_count(unreadable_aspects(pipeline))
            if stored is None:
                mistakes = stricter_for_writes(pipeline, mistakes)
        self.problems += document.locate(mistakes)
        return pipeline

    def _that_count(self, mistakes: Iterable[Mistake]) -> list[Mistake]:
        return [each for each in mistakes if not (self.is_stored and each.spares_stored)]

    def _is_map(self, document: Document, otherwise: str) -> bool:
        if not isinstance(document.data, dict):
            self.problems += document.locate([Mistake((), otherwise)])
        return isinstance(document.data, dict)

    def _form(
        self, model: type[Form], document: Document, taken: dict[str, Document], mistakes: list[Mistake]
    ) -> Form | None:
        name = document.data.get("name")
        first = taken.setdefault(str(name).casefold(), document)
        if name is not None and first is not document:
            message = f"the name '{name}' is taken by {first.source.file}:{first.line_number(('name',))}"
            mistakes.append(Mistake(("name",), message))
        try:
            return validated(model, document.data)
        except Mistakes as error:
            mistakes += error.mistakes
            return None

    def _conditions(self, document: Document, mistakes: list[Mistake]) -> _Conditions:
        written, conditions = document.data, _Conditions(document)
        reader = ConditionParser(self.registry.for_conditions, mistakes)
        for key in ("where", "unless"):
            if written.get(key) is not None:
                conditions.clauses.append(Clause(key, reader.read(key, written[key], (key,)), document))
            elif key in written:
                mistakes.append(
                    Mistake((key,), f"`{key}` is empty; is what follows indented?", is_warning=True)
                )
        if "if" in written and (condition := read_if(written["if"], document, ("if",), mistakes)):
            conditions.ifs.append(condition)
            for name in condition.expression.usage.variables & {"events", "count", "group"}:
                mistakes.append(Mistake(("if",), f"`{name}` is known only to the steps of a digest", name))
            if condition.expression.usage.results:
                message = "no step has run when this is judged; put the `if` beside a later step"
                mistakes.append(Mistake(("if",), message, "steps"))
        uses = _items(written, "use")
        conditions.uses = [(place, str(name)) for place, name in uses if isinstance(name, str | int)]
        return conditions

    def _used_by(self, start: _Conditions) -> list[_Conditions]:
        """The filters that it uses, directly or through others, each once."""
        found: dict[str, _Conditions] = {}
        waiting = [(start, place, name) for place, name in start.uses]
        for user, place, name in waiting:
            used = self._filters.get(name.casefold())
            if used is start:
                message = f"filters cannot use each other in a circle, and '{name}' leads back here"
                self.problems += user.document.locate([Mistake(place, message)])
            elif used is None and user is start and self.has_every_filter:
                message = unknown(name, "the name of a filter in filters/", self._filters)
                self.problems += user.document.locate([Mistake(place, message)])
            elif used is not None and name.casefold() not in found:
                found[name.casefold()] = used
                waiting += [(used, *use) for use in used.uses]
        return list(found.values())

    def _steps(
        self, document: Document, stored: Sequence[str | None] | None, mistakes: list[Mistake]
    ) -> tuple[list[NativeStep], Results]:
        is_disabled = str(document.data.get("mode")).lower() == "disabled"
        reader = StepReader(
            self.registry,
            self.connections,
            document,
            mistakes,
            is_disabled,
            shared=self.shared,
            is_stored=self.is_stored,
        )
        written = [*_items(document.data, "do"), *_items(document.data, "on_close")]
        steps = [
            reader.read(step, place, stored[number] if stored else None)
            for number, (place, step) in enumerate(written)
        ]
        return list(filter(None, steps)), reader.results
