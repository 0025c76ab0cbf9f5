"""An invented shop's catalogue, and a morning of changes to it, which `demo` and `sandbox` play."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from mcl_actions.sandbox.gms.model import Json
from mcl_actions.sandbox.gms.stand_in import DataHub

CUSTOMERS = "urn:li:dataset:(urn:li:dataPlatform:postgres,shop.customers,PROD)"
ORDERS = "urn:li:dataset:(urn:li:dataPlatform:postgres,shop.orders,PROD)"
REVENUE = "urn:li:dataset:(urn:li:dataPlatform:snowflake,finance.daily_revenue,PROD)"
FLOW = "urn:li:dataFlow:(airflow,finance,PROD)"
JOB = f"urn:li:dataJob:({FLOW},build_daily_revenue)"
CHART = "urn:li:chart:(looker,revenue_by_day)"
DASHBOARD = "urn:li:dashboard:(looker,sales)"

PEOPLE = {"ana": "Ana Silva", "ben": "Ben Okafor", "chen": "Chen Wei", "dana": "Dana Levi"}
OWNERS = {
    CUSTOMERS: ("ana", "ben"),
    ORDERS: ("ben",),
    REVENUE: ("chen",),
    JOB: ("chen",),
    CHART: ("dana",),
    DASHBOARD: ("dana",),
}
COLUMNS = {
    CUSTOMERS: {"id": "bigint", "country": "varchar", "signed_up_at": "timestamp"},
    ORDERS: {"id": "bigint", "customer_id": "bigint", "amount": "numeric", "placed_at": "timestamp"},
    REVENUE: {"day": "date", "revenue": "numeric"},
}

_STAMP = {"time": 0, "actor": "urn:li:corpuser:datahub"}
_LONG_AGO = {"time": 1_767_225_600_000}
_LOGICAL_TYPES = {"bigint": "Number", "numeric": "Number", "date": "Date", "timestamp": "Time"}


def email_of(person: str) -> str:
    return f"{person}@example.com"


def ownership(*people: str) -> Json:
    return {"owners": [{"owner": f"urn:li:corpuser:{name}", "type": "TECHNICAL_OWNER"} for name in people]}


def schema(table: str, columns: Mapping[str, str]) -> Json:
    """The `schemaMetadata` of a table, from its columns' native types."""
    platform, name, _ = table.partition("(")[2].split(",")
    return {
        "schemaName": name,
        "platform": platform,
        "version": 0,
        "hash": "",
        "platformSchema": {"com.linkedin.schema.OtherSchema": {"rawSchema": ""}},
        "fields": [
            {
                "fieldPath": column,
                "nativeDataType": native,
                "type": {"type": {f"com.linkedin.schema.{_LOGICAL_TYPES.get(native, 'String')}Type": {}}},
                "nullable": column != "id",
            }
            for column, native in columns.items()
        ],
    }


def aspects() -> Iterator[tuple[str, str, Json]]:
    for person, name in PEOPLE.items():
        profile = {"active": True, "displayName": name, "email": email_of(person)}
        yield f"urn:li:corpuser:{person}", "corpUserInfo", profile
    for table, columns in COLUMNS.items():
        yield table, "schemaMetadata", schema(table, columns)
    yield CUSTOMERS, "datasetProperties", {"description": "One row for each customer."}
    yield REVENUE, "datasetProperties", {"description": "Revenue by day.", "lastModified": _LONG_AGO}
    yield REVENUE, "upstreamLineage", _revenue_lineage()
    yield FLOW, "dataFlowInfo", {"name": "finance"}
    yield JOB, "dataJobInfo", {"name": "build_daily_revenue", "type": {"string": "COMMAND"}}
    yield JOB, "dataJobInputOutput", {"inputDatasets": [CUSTOMERS, ORDERS], "outputDatasets": [REVENUE]}
    untouched = {"description": "", "lastModified": {"created": _STAMP, "lastModified": _STAMP}}
    yield CHART, "chartInfo", untouched | {"title": "Revenue by day", "inputs": [{"string": REVENUE}]}
    yield DASHBOARD, "dashboardInfo", untouched | {"title": "Sales", "charts": [CHART]}
    for urn, people in OWNERS.items():
        yield urn, "ownership", ownership(*people)


def _revenue_lineage() -> Json:
    return {
        "upstreams": [
            {"dataset": table, "type": "TRANSFORMED", "auditStamp": _STAMP} for table in (CUSTOMERS, ORDERS)
        ],
        "fineGrainedLineages": [
            {
                "upstreamType": "FIELD_SET",
                "upstreams": [f"urn:li:schemaField:({ORDERS},{source})"],
                "downstreamType": "FIELD",
                "downstreams": [f"urn:li:schemaField:({REVENUE},{derived})"],
            }
            for source, derived in (("placed_at", "day"), ("amount", "revenue"))
        ],
    }


class Scene(NamedTuple):
    title: str
    actor: str
    urn: str
    aspect: str
    value: Json | Callable[[], Json]

    def play(self, datahub: DataHub) -> None:
        value = self.value() if callable(self.value) else self.value
        datahub.put(self.urn, self.aspect, value, actor=f"urn:li:corpuser:{self.actor}")


def _loaded_just_now() -> Json:
    now = round(time.time() * 1000)
    return {"timestampMillis": now, "lastUpdatedTimestamp": now, "operationType": "INSERT"}


_WITHOUT_AMOUNT = {name: native for name, native in COLUMNS[ORDERS].items() if name != "amount"}
_WITH_EMAIL = {**COLUMNS[CUSTOMERS], "contact_email": "varchar", "email_verified": "boolean"}

SCENES = (
    Scene("An owner leaves", "ana", CUSTOMERS, "ownership", ownership("ana")),
    Scene("A column is dropped", "ben", ORDERS, "schemaMetadata", schema(ORDERS, _WITHOUT_AMOUNT)),
    Scene(
        "An e-mail column appears",
        "ana",
        CUSTOMERS,
        "schemaMetadata",
        schema(CUSTOMERS, _WITH_EMAIL),
    ),
    Scene(
        "A stale table is marked as gold, and a finding opens",
        "chen",
        REVENUE,
        "globalTags",
        {"tags": [{"tag": "urn:li:tag:gold"}]},
    ),
)
RECOVERY = Scene("It is loaded again, and the finding closes", "chen", REVENUE, "operation", _loaded_just_now)
"""Only the demo plays it, so that the sandbox has an open finding to show."""
