"""Field paths: v1 is a dotted name, and v2 puts bracketed tokens among its parts.

`[version=2.0].[key=True].[type=struct].address.[type=string].zip` is the column `address.zip` of a Kafka key.
"""

import re
from functools import lru_cache

_V2 = "[version="
_KEY = "[key=true]"
# A token ends where a dot or the path's end follows its bracket: type names hold dots and brackets too.
_TOKEN = re.compile(r"(?<![^.])\[(?:version|key|type)=.*?(?:\](?:\.|\Z)|\Z)", re.DOTALL)


def column_name(field_path: str) -> str:
    """The plain dotted name. Key and value fields share one, and so do the branches of a union."""
    return _without_tokens(field_path) if field_path.startswith(_V2) else field_path


def in_key_schema(field_path: str) -> bool:
    """Whether the field belongs to a Kafka message's key rather than to its value."""
    return field_path.startswith(_V2) and field_path.partition("].")[2][: len(_KEY)].lower() == _KEY


def type_tokens(field_path: str) -> list[str]:
    """The types that a v2 path passes through, outermost first."""
    if not field_path.startswith(_V2):
        return []
    tokens = (token.removesuffix(".").removesuffix("]") for token in _TOKEN.findall(field_path))
    return [token.removeprefix("[type=") for token in tokens if token.startswith("[type=")]


@lru_cache(maxsize=32_768)
def _without_tokens(field_path: str) -> str:
    return _TOKEN.sub("", field_path).removesuffix(".")
