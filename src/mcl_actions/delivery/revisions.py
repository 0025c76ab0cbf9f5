"""Pipelines by revision, so that an execution finishes under the one that matched it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from mcl_actions.delivery.destinations import Destinations
from mcl_actions.errors import InputError, Refused
from mcl_actions.pipelines.pipeline import Pipeline, Step
from mcl_actions.store import admission
from mcl_actions.store.database import Database
from mcl_actions.store.states import Purpose
from mcl_actions.store.work import ClaimedEffect


@dataclass
class Revisions:
    database: Database
    destinations: Destinations
    restore: Callable[[str], Pipeline]
    """Builds a pipeline from its stored definition."""
    built_in_steps: Mapping[str, Step]
    """By revision, the one step of each kind of execution that no pipeline stands behind."""
    known: dict[str, Pipeline] = field(default_factory=dict)

    def start_from(self, pipelines: Sequence[Pipeline]) -> None:
        """Older revisions are built again when needed, with the Python actions as they are now."""
        self.known = {}
        for pipeline in pipelines:
            self._add(pipeline)

    async def get(self, revision: str) -> Pipeline:
        if revision in self.known:
            return self.known[revision]
        definition = await self.database.read(partial(admission.definition_of, revision=revision))
        try:
            # Another task may have built it during the read.
            return self.known.get(revision) or self._add(self.restore(definition))
        except InputError as error:
            raise Refused(f"the pipeline, as it matched, no longer loads: {error}") from error

    async def step_of(self, effect: ClaimedEffect) -> Step:
        if effect.revision in self.built_in_steps:
            return self.built_in_steps[effect.revision]
        pipeline = await self.get(effect.revision)
        return step_for(pipeline, effect.step, effect.purpose)

    def _add(self, pipeline: Pipeline) -> Pipeline:
        self.destinations.learn(pipeline)
        self.known[pipeline.revision] = replace(pipeline, clock=self.database.now)
        return self.known[pipeline.revision]


def step_for(pipeline: Pipeline, number: int, purpose: str) -> Step:
    """The step itself, or one of the messages about its approval."""
    step = pipeline.steps[number]
    if purpose == Purpose.STEP:
        return step
    assert step.approval and step.approval.request and step.approval.lapse
    return step.approval.request if purpose == Purpose.APPROVAL_REQUEST else step.approval.lapse
