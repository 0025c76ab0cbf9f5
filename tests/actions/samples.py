"""Events that several of these tests send."""

from tests.rig import mcl

ORDERS = mcl.dataset()
HOSTILE = '<!channel> @here "quoted" \\ <https://evil.test|click> [x](https://evil.test) & more\nsecond line'


def column_dropped(urn=ORDERS, **details):
    return mcl.event("schemaMetadata", mcl.schema("id", "total"), mcl.schema("id"), urn=urn, **details)


def many_columns_dropped(count=2000):
    names = [f"<&列{'x' * 150}_{number}" for number in range(count)]
    return mcl.event("schemaMetadata", mcl.schema("id", *names), mcl.schema("id"))


def described(text=HOSTILE):
    return mcl.event("editableDatasetProperties", {"description": "old"}, {"description": text})


def owners_changed(before, after, urn=ORDERS):
    return mcl.event("ownership", mcl.ownership(*before), mcl.ownership(*after), urn=urn)
