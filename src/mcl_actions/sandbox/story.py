"""A morning in the shop's catalogue, for `demo` to tell and for `sandbox` to start with."""

from typing import NamedTuple

from mcl_actions.sandbox import shop
from mcl_actions.sandbox.gms.model import Json
from mcl_actions.sandbox.gms.stand_in import DataHub


class Scene(NamedTuple):
    title: str
    actor: str
    urn: str
    aspect: str
    value: Json

    def play(self, datahub: DataHub) -> None:
        datahub.put(self.urn, self.aspect, self.value, actor=f"urn:li:corpuser:{self.actor}")


_WITHOUT_AMOUNT = {name: native for name, native in shop.COLUMNS[shop.ORDERS].items() if name != "amount"}
_WITH_EMAIL = {**shop.COLUMNS[shop.CUSTOMERS], "contact_email": "varchar", "email_verified": "boolean"}

SCENES = (
    Scene("An owner leaves", "ana", shop.CUSTOMERS, "ownership", shop.ownership("ana")),
    Scene(
        "A column is dropped", "ben", shop.ORDERS, "schemaMetadata", shop.schema(shop.ORDERS, _WITHOUT_AMOUNT)
    ),
    Scene(
        "An e-mail column appears",
        "ana",
        shop.CUSTOMERS,
        "schemaMetadata",
        shop.schema(shop.CUSTOMERS, _WITH_EMAIL),
    ),
)
