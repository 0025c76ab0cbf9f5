"""The `target` of a write: which entities and columns it goes to."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationInfo, ValidatorFunctionWrapHandler, WrapValidator

from mcl_actions.changes.change import Change
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.column_lineage import Spot
from mcl_actions.datahub.hierarchy import assets
from mcl_actions.datahub.lineage import downstream, for_each
from mcl_actions.datahub.urn import Urn
from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.documents.mistakes import unknown
from mcl_actions.filters.where import Where

MOST_WRITTEN_TO = 10_000


@dataclass(frozen=True, slots=True)
class Spots:
    spots: list[Spot]
    cut_short: str | None = None
    """If there were too many, what to say of it."""


class _Others(BaseModel):
    model_config = YAML_MAP

    where: Where | None = None
    """Conditions on the entities to write to."""

    async def allowed(self, catalogue: Catalogue, spots: list[Spot]) -> list[Spot]:
        if (where := self.where) is None:
            return spots
        verdicts = await for_each(lambda spot: where.holds_for(spot[0], catalogue), spots)
        return [spot for spot, holds in zip(spots, verdicts, strict=True) if holds]


class Assets(_Others):
    async def spots(self, catalogue: Catalogue, urn: str) -> Spots:
        found = await assets(catalogue, urn, most=MOST_WRITTEN_TO)
        cut_short = f"it has more than {MOST_WRITTEN_TO:,} assets, and only that many were written to"
        spots = await self.allowed(catalogue, [(other, "") for other in found.urns])
        return Spots(spots, cut_short if found.capped else None)


class Downstream(_Others):
    hops: int | None = Field(None, ge=1)
    """How far to follow lineage, also through what `where` rules out. All the way by default."""

    async def spots(
        self, catalogue: Catalogue, urn: str, column: str, *, by_name: bool = False, copies_only: bool = False
    ) -> Spots:
        """From a column, the columns made from it.

        A reader without column lineage is taken whole, or with `by_name` at its column of the same name.
        """
        reach = await downstream(
            catalogue,
            urn,
            hops=self.hops,
            columns=[column] if column else None,
            guess=True,
            copies_only=copies_only,
            most=MOST_WRITTEN_TO,
        )
        spots = {
            (
                other,
                path if _has_columns(other) and (by_name or (other, path) not in reach.guessed) else "",
            ): None
            for other, path in reach.spots
        }
        cut_short = (
            f"more than {MOST_WRITTEN_TO:,} lie downstream, and only the nearest were written to; set `hops`"
        )
        return Spots(await self.allowed(catalogue, list(spots)), cut_short if reach.capped else None)


def _has_columns(urn: str) -> bool:
    return Urn.lenient(urn).type == "dataset"


class DownstreamTarget(BaseModel):
    model_config = YAML_MAP

    downstream: Downstream
    """What is made from the entity, or from the changed column."""


class AssetsTarget(BaseModel):
    model_config = YAML_MAP

    assets: Assets
    """What a user or group owns, or what carries or lies in a tag, term, domain, container or product."""


def _choice(*words: str) -> WrapValidator:
    """One message for a mistake, in place of one for each form that a target can take."""

    def validate(value: Any, _: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        value = value.strip().lower() if isinstance(value, str) else value
        for key, model in (("downstream", DownstreamTarget), ("assets", AssetsTarget)):
            value = {key: {}} if value in (key, {key: None}) else value
            if isinstance(value, model) or (isinstance(value, dict) and key in value):
                return model.model_validate(value, context=info.context)
        if value not in words:
            word = next(iter(value), value) if isinstance(value, dict) else value
            raise ValueError(unknown(word, "a target of this action", [*words, "downstream", "assets"]))
        return value

    return WrapValidator(validate)


_Elsewhere = Literal["downstream", "assets"] | DownstreamTarget | AssetsTarget
Target = Annotated[Literal["entity", "column"] | _Elsewhere, _choice("entity", "column")]
EntityTarget = Annotated[Literal["entity"] | _Elsewhere, _choice("entity")]


def column_of(change: Change | None) -> str:
    """The changed column's stored path, else its name, else nothing."""
    return str(change.fields.get("field_path") or change.fields.get("column") or "") if change else ""
