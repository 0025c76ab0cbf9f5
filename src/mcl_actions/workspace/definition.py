"""A pipeline's stored form. Stores hold these for years, so a change here needs a new `format`.

{"format": 1, "pipeline": PART, "filters": [PART], "connections": [a name or null for each step]}
where PART is {"file": "pipelines/x.yaml", "line": 1, "yaml": the text of one document}.

Format 2 adds "files": {"tables/x.csv": its text}, with the tables and templates that it uses. A pipeline that
uses none stays in format 1, because its revision is the hash of this text.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from mcl_actions.documents.document import Document, YamlSource
from mcl_actions.documents.yaml_reader import read_documents
from mcl_actions.errors import InputError

_NAMING = ("name", "formerly", "description", "tests")


@dataclass(frozen=True, slots=True)
class Definition:
    pipeline: YamlSource
    filters: Sequence[YamlSource]
    connections: Sequence[str | None]
    files: Mapping[str, str]


def write_definition(
    pipeline: Document, filters: Sequence[Document], connections: Sequence[str | None]
) -> str:
    def part(document: Document) -> dict[str, Any]:
        source = document.source
        return {"file": source.file, "line": source.first_line + document.start, "yaml": document.own_text}

    parts = {"pipeline": part(pipeline), "filters": [part(each) for each in filters]}
    return orjson.dumps({"format": 1, **parts, "connections": connections}).decode()


def with_files(definition: str, files: Mapping[str, str]) -> str:
    return (
        orjson.dumps(orjson.loads(definition) | {"format": 2, "files": files}).decode()
        if files
        else definition
    )


def files_in(definition: str) -> Mapping[str, str]:
    """Also for a definition that is built in or official, which has none."""
    files: Mapping[str, str] = orjson.loads(definition).get("files", {})
    return files


def read_definition(text: str) -> Definition:
    def source(part: dict[str, Any]) -> YamlSource:
        return YamlSource(part["file"], part["yaml"], part["line"])

    try:
        stored = orjson.loads(text)
        if stored["format"] in (1, 2):
            filters = [source(part) for part in stored["filters"]]
            return Definition(
                source(stored["pipeline"]), filters, stored["connections"], stored.get("files", {})
            )
    except (orjson.JSONDecodeError, KeyError, TypeError):
        pass
    raise InputError("this stored pipeline is not in a form that this version of mcl-actions reads")


def apart_from_its_name(text: str) -> object:
    """Equal for two stored pipelines that differ only in what they are called and how they are described."""
    stored = read_definition(text)
    documents = [each for source in (stored.pipeline, *stored.filters) for each in read_documents(source, [])]
    keys = [{key: value for key, value in each.data.items() if key not in _NAMING} for each in documents]
    return keys, stored.files
