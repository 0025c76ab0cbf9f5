"""The official `tag_propagation` and `term_propagation`, on our `propagate`."""

from typing import ClassVar

from mcl_actions.actions.connection import DATAHUB
from mcl_actions.actions.writes.propagate import Propagate
from mcl_actions.compat.entity_changes import VERBS
from mcl_actions.compat.envelopes import ENTITY_CHANGE, Envelope
from mcl_actions.compat.form import Names, Strict
from mcl_actions.compat.official_action import OfficialAction
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.names import resolve
from mcl_actions.documents.validation import validated
from mcl_actions.pipelines.pipeline import Step

TO_DATASETS = {"where": {"type": "dataset"}}
"""The official actions follow `DownstreamOf`, which joins datasets alone."""

_TAG = "urn:li:tag:"


class Propagation(OfficialAction, Strict):
    event_types: ClassVar[tuple[str, ...]] = (ENTITY_CHANGE,)
    needs_datahub: ClassVar[bool] = True
    category: ClassVar[str]

    enabled: bool = True

    def step(self) -> Step:
        return Step("propagate", validated(Propagate, TO_DATASETS), DATAHUB)

    def takes(self, envelope: Envelope) -> bool:
        event = envelope["event"]
        is_ours = event.get("category") == self.category and event.get("operation") in VERBS
        return self.enabled and is_ours and isinstance(event.get("modifier"), str)


class TagPropagation(Propagation):
    category: ClassVar[str] = "TAG"

    tag_prefixes: Names = []  # noqa: RUF012

    @property
    def prefixes(self) -> tuple[str, ...]:
        return tuple(_TAG + prefix.removeprefix(_TAG) for prefix in self.tag_prefixes)

    def takes(self, envelope: Envelope) -> bool:
        return super().takes(envelope) and envelope["event"]["modifier"].startswith(self.prefixes or "")


class TermPropagation(Propagation):
    category: ClassVar[str] = "GLOSSARY_TERM"

    target_terms: Names = []  # noqa: RUF012
    term_groups: Names = []  # noqa: RUF012

    async def confirms(self, envelope: Envelope, catalogue: Catalogue) -> bool:
        """A removal always goes on: it takes back only our own copies, and the term may be gone by now."""
        if envelope["event"]["operation"] == "REMOVE" or not (self.target_terms or self.term_groups):
            return True
        term = envelope["event"]["modifier"]
        aspects = await catalogue.aspects(term, ("glossaryRelatedTerms", "glossaryTermInfo")) or {}
        kinds = [term, *aspects.get("glossaryRelatedTerms", {}).get("isRelatedTerms", ())]
        for name in self.target_terms:
            if await resolve(catalogue, "glossaryTerm", name) in kinds:
                return True
        groups = await _ancestry(catalogue, aspects.get("glossaryTermInfo", {}).get("parentNode"))
        for name in self.term_groups if groups else ():
            if await resolve(catalogue, "glossaryNode", name) in groups:
                return True
        return False


async def _ancestry(catalogue: Catalogue, node: str | None) -> set[str]:
    found: set[str] = set()
    while node and node not in found:
        found.add(node)
        aspects = await catalogue.aspects(node, ("glossaryNodeInfo",)) or {}
        node = aspects.get("glossaryNodeInfo", {}).get("parentNode")
    return found
