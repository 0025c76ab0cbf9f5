"""A `where` inside a step, which picks among the entities that lineage reaches."""

from datetime import datetime
from typing import Any

from pydantic import GetCoreSchemaHandler, ValidationInfo
from pydantic_core import CoreSchema, core_schema

from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.documents.mistakes import Mistake, Mistakes
from mcl_actions.filters.conditions import Facts
from mcl_actions.filters.entity import Entity
from mcl_actions.filters.lookups import decide, look_up
from mcl_actions.filters.parse_predicates import Extensions
from mcl_actions.filters.parser import ConditionParser
from mcl_actions.filters.vocabulary import EVENT_FIELDS


class Where:
    """A pydantic field type: the value of `where` in `{hops, where}`. It sees the entity's fields only."""

    def __init__(
        self, written: Any, extensions: Extensions | None = None, *, is_stored: bool = False
    ) -> None:
        mistakes: list[Mistake] = []
        self.written = written
        self.condition = ConditionParser(extensions or Extensions(), mistakes).read("where", written, ())
        for leaf in self.condition.leaves():
            if leaf.name in EVENT_FIELDS or leaf.name == "url":
                mistakes.append(Mistake(leaf.place, f"'{leaf.name}' cannot be tested here", on_key=True))
        if not all(mistake.is_warning or (is_stored and mistake.spares_stored) for mistake in mistakes):
            raise Mistakes(mistakes)
        self._look_ups = self.condition.look_ups

    async def holds_for(self, urn: str, catalogue: Catalogue, now: datetime | None = None) -> bool:
        """False for an entity that needs a look-up and does not exist."""
        verdict = self.condition.judge(Facts(Entity(urn)))
        if verdict is not None:
            return verdict
        entity = await look_up(urn, self._look_ups, catalogue, now=now)
        return entity.exists and bool(await decide(self.condition, Facts(entity), catalogue))

    @classmethod
    def __get_pydantic_core_schema__(cls, _: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        def validate(value: object, info: ValidationInfo) -> Where:
            if isinstance(value, Where):
                return value
            context = info.context or {}
            return cls(value, context.get("extensions"), is_stored=context.get("is_stored", False))

        return core_schema.with_info_plain_validator_function(
            validate,
            json_schema_input_schema=handler.generate_schema(dict[str, Any] | list[dict[str, Any]]),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda where: where.written),
        )
