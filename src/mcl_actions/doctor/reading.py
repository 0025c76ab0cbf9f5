"""The habits of DataHub's reads that show on whatever it holds already."""

import asyncio
import re
import uuid
from functools import partial

from mcl_actions.datahub.entity_reader import EntityReader, batch_get
from mcl_actions.datahub.gms import Gms, restli_list
from mcl_actions.datahub.graph import Edges, related, related_to_removed
from mcl_actions.datahub.search import abilities, scroll
from mcl_actions.datahub.series import LAST_QUERY, LAST_WRITE, WHOLE_PROFILE, series_named
from mcl_actions.datahub.timeseries import latest_points
from mcl_actions.documents.phrases import counted
from mcl_actions.errors import DeliveryError
from mcl_actions.workspace.checks import Check, Failed, Skipped
from mcl_actions.workspace.online import Services
from mcl_actions.workspace.settings import Settings

_RELEASE = re.compile(r"v?(\d+)\.(\d+)")
_OLDEST = (0, 14)
_CLOUD = (0, 3)
_URNS_IN_6_KB = 51
_SAMPLES = 10
_PAGE = 2
_PAGES = 4
_SAMPLED = frozenset({"datasetProperties", "globalTags", "ownership", "status"})


def reading_checks(services: Services) -> list[Check]:
    gms = services.gms
    search = Check("search", partial(_pages, gms), services.datahub)
    return [
        Check("release", partial(_release, gms, services.workspace.settings), services.datahub),
        Check("missing entity", partial(_missing_entity, gms), services.datahub),
        Check("long request", partial(_long_request, gms), services.datahub),
        search,
        Check("search types", partial(_search_types, gms), services.datahub),
        Check("bulk read", partial(_bulk_read, gms), services.datahub),
        Check("relationships", partial(_relationships, gms), services.datahub),
        Check("lineage of tasks", partial(_lineage_of_tasks, gms), services.datahub),
        Check("time series", partial(_time_series, gms), services.datahub),
    ]


async def _release(gms: Gms, settings: Settings) -> str:
    config = await gms.request("GET", "/config", missing_ok=True) or {}
    name = str(config.get("versions", {}).get("acryldata/datahub", {}).get("version"))
    numbers = _RELEASE.match(name)
    if numbers is None:
        raise Skipped("DataHub does not say which release it is")
    release = int(numbers[1]), int(numbers[2])
    if release == _CLOUD:
        return f"{name}, which is DataHub Cloud"
    needs = {"mcl-actions": _OLDEST}
    if settings.datahub.write == "openapi":
        needs["`datahub.write: openapi`"] = (1, 1)
    if settings.source.events_api:
        needs["`source.events_api`"] = (1, 3)
    for what, (major, minor) in needs.items():
        if release < (major, minor):
            raise Failed(f"DataHub is {name}, and {what} needs {major}.{minor} or later")
    return name


async def _missing_entity(gms: Gms) -> str:
    if await EntityReader(gms).read(_made_up(), ["status"]) is not None:
        raise Failed(
            "a dataset that does not exist reads as one that does, so a write-back could revive a deleted one"
        )
    return "it is told from one that exists"


async def _long_request(gms: Gms) -> str:
    path = f"/entitiesV2?ids={restli_list(_made_up() for _ in range(_URNS_IN_6_KB))}&aspects=List(status)"
    try:
        await gms.request("GET", path, expect="results")
    except DeliveryError as error:
        raise Failed(f"{error}; let any proxy before DataHub take a request line of 8 KB") from None
    return "a request line of 6 KB passes"


async def _pages(gms: Gms) -> str:
    page = await scroll(gms, [], count=_PAGE)
    total, found = page.total, list(page.urns)
    if total <= _PAGE:
        raise Skipped("search has too few entities to turn a page")
    if page.cursor is None:
        raise Failed(f"the first page of {total:,} hits names no next one, so scans would end early")
    for _ in range(_PAGES - 1):
        if page.cursor:
            page = await scroll(gms, [], count=_PAGE, cursor=page.cursor)
            found += page.urns
    if len(set(found)) < len(found):
        raise Failed("a later page repeats an earlier one, so scans would miss entities")
    if found != sorted(found):
        return "pages follow on, but in no fixed order, so a scan can miss an entity that changes meanwhile"
    return "pages follow on, in the order of their URNs"


async def _search_types(gms: Gms) -> str:
    types = sorted((await abilities(gms)).types)
    answers = await asyncio.gather(*(scroll(gms, [each], count=1) for each in types), return_exceptions=True)
    refused = {
        each: answer for each, answer in zip(types, answers, strict=True) if isinstance(answer, Exception)
    }
    if refused:
        reason = next(iter(refused.values()))
        raise Failed(f"rules cannot scan {', '.join(refused)}: {reason}")
    return f"{counted(len(types), 'entity type')} can be scanned"


async def _bulk_read(gms: Gms) -> str:
    urn = await _sample(gms)
    missing = _made_up()
    in_bulk = await batch_get(gms, "dataset", {urn: _SAMPLED, missing: _SAMPLED})
    if in_bulk is None:
        raise Skipped("this DataHub has no batchGet in OpenAPI v3, so scans take more requests")
    if in_bulk.get(missing):
        raise Failed("OpenAPI gives aspects of a dataset that does not exist, so a scan would judge it")
    alone = await EntityReader(gms).read(urn, _SAMPLED, assume_exists=True)
    if alone and in_bulk.get(urn, {}).keys() != alone.aspects.keys():
        raise Failed(f"OpenAPI and Rest.li give different aspects of {urn}, so scans and events may disagree")
    return "OpenAPI agrees with Rest.li"


async def _relationships(gms: Gms) -> str:
    urn = await _sample(gms)
    upstream = await related(gms, Edges(urn, "OUTGOING", frozenset({"DownstreamOf"})))
    return f"{urn} has {counted(len(upstream), 'upstream edge')}"


async def _lineage_of_tasks(gms: Gms) -> str:
    """A task's edges all start at the task, whichever way the data flows."""
    reader = EntityReader(gms)
    for task in (await scroll(gms, ["dataJob"], count=_SAMPLES)).urns:
        stored = await reader.read(task, ["dataJobInputOutput"], assume_exists=True)
        declared = (stored.aspects if stored else {}).get("dataJobInputOutput", {})
        for edge, side in (("Consumes", "input"), ("Produces", "output")):
            tables = {*declared.get(f"{side}Datasets", ())}
            tables.update(each["destinationUrn"] for each in declared.get(f"{side}DatasetEdges", ()))
            if tables and tables.isdisjoint(
                await related_to_removed(gms, Edges(task, "OUTGOING", frozenset({edge})))
            ):
                raise Failed(
                    f"the graph has no edge {edge} for an {side} of {task}; run DataHub's restoreIndices"
                )
        if declared:
            return f"the graph has the inputs and outputs of {task}"
    raise Skipped("DataHub has no task with lineage to try it on")


async def _time_series(gms: Gms) -> str:
    urn = await _sample(gms)
    for series in filter(None, map(series_named, (LAST_WRITE, WHOLE_PROFILE, LAST_QUERY))):
        [answer] = (await latest_points(gms, [(urn, series)])).values()
        if isinstance(answer, DeliveryError):
            raise Failed(f"{answer}; rules that read {series.aspect} need the privilege to view it")
    return "operations, profiles and usage can be read"


async def _sample(gms: Gms) -> str:
    found = (await scroll(gms, ["dataset"], count=_SAMPLES)).urns
    if not found:
        raise Skipped("DataHub has no dataset to try it on")
    return found[0]


def _made_up() -> str:
    return f"urn:li:dataset:(urn:li:dataPlatform:mcl-actions,missing-{uuid.uuid4().hex},TEST)"
