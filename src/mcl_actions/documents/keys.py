"""The keys of a YAML map are a pydantic model's fields, and the docstring under each says what it means."""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise

from pydantic import BaseModel, ConfigDict

YAML_MAP = ConfigDict(extra="forbid", frozen=True, defer_build=True)
"""A command uses few of the models, so each is built when it is first needed."""


def descriptions_of(model: type[BaseModel]) -> dict[str, str]:
    """By field. Pydantic could read the docstrings itself, but at every import, which slows each command."""
    described = {name: field.description for name, field in model.model_fields.items() if field.description}
    docstrings: dict[str, str] = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        docstrings |= _docstrings_in(base)
    return {name: text for name, text in docstrings.items() if name in model.model_fields} | described


@cache
def _docstrings_in(model: type) -> dict[str, str]:
    try:
        source = inspect.getsource(model)
    except (OSError, TypeError):  # A plugin's class may have been made without a file.
        return {}
    [definition] = ast.parse(textwrap.dedent(source)).body
    found = {}
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found
