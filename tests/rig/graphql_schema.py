"""DataHub's own GraphQL schema, as the judge of our requests. It is part of the sample data."""

import json
import os
from functools import cache
from pathlib import Path

import graphql
from graphql.execution.values import get_variable_values


@cache
def schema():
    folder = os.environ.get("MCL_ACTIONS_TEST_DATA")
    if not folder:
        return None
    introspection = json.loads(Path(folder, "graphql-introspection.json").read_bytes())
    return graphql.build_client_schema(introspection.get("data", introspection), assume_valid=True)


def objections(bodies):
    """What a server would say against these requests, in their queries or in their variables."""
    return [objection for body in set(bodies) if schema() for objection in _against(json.loads(body))]


def _against(request):
    document, errors = _checked(request["query"])
    if not errors:
        definitions = graphql.get_operation_ast(document, request.get("operationName")).variable_definitions
        coerced = get_variable_values(schema(), definitions or (), request.get("variables") or {})
        errors = coerced if isinstance(coerced, list) else []
    return [f"{error.message} in {' '.join(request['query'].split())[:200]}" for error in errors]


@cache
def _checked(query):
    document = graphql.parse(query)
    return document, graphql.validate(schema(), document)
