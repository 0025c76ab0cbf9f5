"""An official file's `source` and `datahub`, as our own settings."""

import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from mcl_actions.compat.form import Client, CloudSourceForm, KafkaConnection, KafkaSourceForm, validated_at
from mcl_actions.datahub.settings import DataHubSettings
from mcl_actions.documents.mistakes import Mistake, Mistakes, Place, unknown
from mcl_actions.documents.validation import validated
from mcl_actions.events.api import TOPICS
from mcl_actions.events.source_settings import KafkaSettings

SourceForm = KafkaSourceForm | CloudSourceForm

ROLES = {"mcl": "versioned", "mcl_timeseries": "timeseries", "pe": "platform"}
"""By the key in `topic_routes`."""
CLIENT_KEYS = {
    "server": "url",
    "token": "token",
    "extra_headers": "headers",
    "timeout_sec": "timeout",
    "ca_certificate_path": "ca_file",
    "client_certificate_path": "client_cert",
    "client_key_path": "client_key",
}
REGISTRY_KEYS = {
    "ssl.ca.location": "ca_file",
    "ssl.certificate.location": "cert_file",
    "ssl.key.location": "key_file",
    "ssl.key.password": "key_password",
}
USER_INFO = "basic.auth.user.info"

_CONFIG: Place = ("source", "config")
_CONNECTION: Place = (*_CONFIG, "connection")
_SOURCES: dict[str, type[SourceForm]] = {"kafka": KafkaSourceForm, "datahub-cloud": CloudSourceForm}


def source_form(kind: str, config: dict[str, Any]) -> SourceForm:
    if kind not in _SOURCES:
        message = (
            "a DataHub on pg_queue serves its events through the events API: write `datahub-cloud`"
            if kind == "pg_queue"
            else f"the source '{kind}' is not supported; use `kafka`, or `datahub-cloud` for the events API"
        )
        raise Mistakes([Mistake(("source", "type"), message)])
    return validated_at(_CONFIG, _SOURCES[kind], config)


def topics_of(source: SourceForm) -> dict[str, str]:
    """The name of each topic that it reads, by role."""
    if isinstance(source, CloudSourceForm):
        return {role: name for role, name in TOPICS.items() if name in source.topics}
    if not source.topic_routes:
        return TOPICS
    return {ROLES[key]: name for key, name in source.topic_routes.items() if key in ROLES}


def lint_source(source: SourceForm) -> Iterator[Mistake]:
    """It is an error if no topic at all is left."""
    is_warning = bool(topics_of(source))
    if isinstance(source, CloudSourceForm):
        for name in set(source.topics) - set(TOPICS.values()):
            message = unknown(name, "a topic of the events API, so it is not read", TOPICS.values())
            yield Mistake((*_CONFIG, "topics"), message, is_warning=is_warning)
        if source.kill_after_idle_timeout:
            message = "this has no effect here: the worker runs until it is stopped"
            yield Mistake((*_CONFIG, "kill_after_idle_timeout"), message, on_key=True, is_warning=True)
        return
    for key in source.topic_routes.keys() - ROLES.keys():
        message = unknown(key, "a route, so its topic is not read", ROLES)
        yield Mistake((*_CONFIG, "topic_routes", key), message, on_key=True, is_warning=is_warning)
    for key in source.connection.schema_registry_config.keys() - {*REGISTRY_KEYS, USER_INFO, "url"}:
        place = (*_CONNECTION, "schema_registry_config", key)
        yield Mistake(place, f"'{key}' has no effect here", on_key=True, is_warning=True)


def registry_of(connection: KafkaConnection) -> dict[str, Any]:
    config, base_path = connection.schema_registry_config, os.environ.get("DATAHUB_GMS_BASE_PATH", "")
    url = config.get("url") or connection.schema_registry_url or os.environ.get("KAFKA_SCHEMAREGISTRY_URL")
    registry = {"url": url or f"http://localhost:8080{base_path.rstrip('/')}/schema-registry/api/"}
    if user_info := config.get(USER_INFO):
        registry["username"], _, registry["password"] = str(user_info).partition(":")
    return registry | {ours: config[theirs] for theirs, ours in REGISTRY_KEYS.items() if config.get(theirs)}


def kafka_settings(name: str, source: KafkaSourceForm) -> KafkaSettings:
    connection = source.connection
    written = {
        "bootstrap": connection.bootstrap,
        "schema_registry": registry_of(connection),
        "group": name,
        "properties": {key: value for key, value in connection.consumer_config.items() if value is not None},
    }
    try:
        return validated(KafkaSettings, written)
    except Mistakes as error:
        theirs = {"schema_registry": "schema_registry_url", "properties": "consumer_config"}
        raise Mistakes(
            [
                each.moved((*_CONNECTION, theirs.get(str(each.place[0]), "bootstrap")))
                for each in error.mistakes
            ]
        ) from None


def client_settings(client: Client, *, ambient_credentials: bool = True) -> DataHubSettings:
    """Raises `Mistakes`, placed within the section."""
    if client.auth:
        message = "`auth` providers serve plugins only; give a token, or an Authorization header"
        raise Mistakes([Mistake(("auth",), message, on_key=True)])
    if client.disable_ssl_verification and client.server.startswith("https:"):
        message = "certificates are always checked; name the authority with `ca_certificate_path`"
        raise Mistakes([Mistake(("disable_ssl_verification",), message, on_key=True)])
    written = {ours: value for theirs, ours in CLIENT_KEYS.items() if (value := getattr(client, theirs))}
    if client.timeout_sec:
        written["timeout"] = f"{client.timeout_sec:g}s"
    unless_written: dict[str, Any] = (
        {"token": None} if ambient_credentials else {"token": None, "headers": {}}
    )
    try:
        return validated(DataHubSettings, unless_written | written | {"url": _with_gms(client.server)})
    except Mistakes as error:
        theirs = {ours: theirs for theirs, ours in CLIENT_KEYS.items()}
        raise Mistakes(
            [
                each.moved(tuple(theirs.get(str(key), key) for key in each.place[:1]))
                for each in error.mistakes
            ]
        ) from None


def _with_gms(server: str) -> str:
    """DataHub's SDK takes a Cloud address without its `/gms`."""
    try:
        url = urlsplit(server)
    except ValueError:
        return server
    is_bare_cloud = (url.hostname or "").endswith(".acryl.io") and not url.path.strip("/")
    return f"{server.rstrip('/')}/gms" if is_bare_cloud else server
