"""Validates a model from YAML as people write it, and words pydantic's errors for them."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from mcl_actions.documents.mistakes import Mistake, Mistakes, Place, unknown
from mcl_actions.documents.text import as_text

Model = TypeVar("Model", bound=BaseModel)

_MOST_ROUNDS = 4
_WANTS_A_LIST = frozenset({"list_type", "tuple_type", "set_type", "frozen_set_type"})
_WORDING = {
    "string_type": "write text here",
    "int_type": "write a whole number here",
    "int_parsing": "write a whole number here",
    "int_from_float": "write a whole number here",
    "float_type": "write a number here",
    "float_parsing": "write a number here",
    "bool_type": "write true or false here",
    "bool_parsing": "write true or false here",
    "too_short": "this must not be empty",
    "string_too_short": "this must not be empty",
    **dict.fromkeys(
        ("dict_type", "model_type", "model_attributes_type"), "write a map of keys and values here"
    ),
    **dict.fromkeys(_WANTS_A_LIST, "write a list here"),
}


def validated(
    model: type[Model], written: Any, context: Mapping[str, Any] | None = None, *, also: Sequence[str] = ()
) -> Model:
    """A scalar serves as a list, a number as text, and a choice in any letter case. Raises `Mistakes`.

    `also` names the keys that the caller has taken out, for the error that lists those allowed.
    """
    shorthand = getattr(model, "shorthand", None)
    is_bare = bool(shorthand) and written is not None and not isinstance(written, dict)
    data = {shorthand: written} if is_bare else {} if written is None else written
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        try:
            return model.model_validate(data, context=context)
        except ValidationError as failure:
            errors = failure.errors()
        mended = copy.deepcopy(data)
        if not rounds_left or not any([_mend(mended, error) for error in errors]):  # noqa: C419
            break
        data = mended
    mistakes = _closest([mistake for error in errors for mistake in _reworded(error, model, data, also)])
    mistakes = [_with_keys(mistake, model) for mistake in mistakes]
    raise Mistakes([mistake.moved(mistake.place[1:]) for mistake in mistakes] if is_bare else mistakes)


def _find(data: Any, location: Sequence[str | int]) -> tuple[Place, Any]:
    """The place in the data, without the names that pydantic adds for the members of a union."""
    place: list[str | int] = []
    for key in location:
        in_list = isinstance(data, list) and isinstance(key, int) and key < len(data)
        if in_list or (isinstance(data, dict) and key in data):
            place.append(key)
            data = data[key]
    return tuple(place), data


def _choices(error: ErrorDetails) -> list[str]:
    return re.findall(r"'([^']*)'", error.get("ctx", {}).get("expected", ""))


def _mend(data: Any, error: ErrorDetails) -> bool:
    place, value = _find(data, error["loc"])
    if not place or place != error["loc"] or value != error["input"]:
        return False
    better: Any
    if value is None:  # A map whose entries are all commented out reads as null.
        better = {} if error["type"] == "dict_type" else None
    elif error["type"] in _WANTS_A_LIST:
        better = [value]
    elif error["type"] == "string_type" and isinstance(value, int | float):
        better = as_text(value) if isinstance(value, bool) else str(value)
    elif error["type"] in ("literal_error", "enum") and isinstance(value, str):
        spelt = value.strip().lower().replace("-", "_").replace(" ", "_")
        better = next((choice for choice in _choices(error) if choice.lower() == spelt), None)
    else:
        return False
    if better is not None:
        _find(data, place[:-1])[1][place[-1]] = better
    return better is not None


def _reworded(
    error: ErrorDetails, model: type[BaseModel], data: Any, also: Sequence[str]
) -> Iterator[Mistake]:
    kind, key = error["type"], error["loc"][-1] if error["loc"] else ""
    place, found = _find(data, error["loc"])
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, Mistakes):
        yield from (mistake.moved(place + mistake.place) for mistake in cause.mistakes)
    elif kind == "extra_forbidden":
        keys = [name for each in models_at(model, place[:-1]) for name in _keys(each)]
        keys += () if place[:-1] else also
        yield Mistake(place, unknown(key, "a key here", dict.fromkeys(keys)), on_key=True)
    elif kind == "default_factory_not_called":
        return
    elif kind == "missing":
        yield Mistake(place, f"the key '{key}' is missing", word=str(key), on_key=True)
    elif kind in ("literal_error", "enum") and isinstance(error["input"], str):
        yield Mistake(place, unknown(error["input"], "one of the choices", _choices(error)))
    elif error["input"] is None and place:
        yield Mistake(place, "this has no value")
    else:
        message = _WORDING.get(kind) or error["msg"].removeprefix("Value error, ")
        if isinstance(found, dict) and error["loc"] != place and isinstance(error["input"], str):
            message = f"the default of `{key}`, which the environment gives, is wrong: {message}"
        yield Mistake(place, message.replace("Input should", "this should"))


def _closest(mistakes: list[Mistake]) -> list[Mistake]:
    """Drop what follows from another mistake: a union's other members, the key that a misspelt one meant."""
    kept: dict[tuple[Place, str | None], Mistake] = {}
    for mistake in mistakes:
        deeper = [other for other in mistakes if other.place[: len(mistake.place)] == mistake.place]
        if mistake.message.startswith("the key"):
            if any(f"did you mean '{mistake.word}'" in other.message for other in deeper):
                continue
        elif mistake.message in _WORDING.values() and any(
            other.place != mistake.place or other.message not in _WORDING.values() for other in deeper
        ):
            continue
        kept.setdefault((mistake.place, mistake.word), mistake)
    return list(kept.values())


def _with_keys(mistake: Mistake, model: type[BaseModel]) -> Mistake:
    """Where a map is wanted, say which keys it takes."""
    field = model.model_fields.get(str(mistake.place[0])) if len(mistake.place) == 1 else None
    if mistake.message != _WORDING["model_type"] or not field or get_origin(field.annotation) is dict:
        return mistake
    keys = ", ".join(name for each in models_in(field.annotation) for name in _keys(each))
    return replace(mistake, message=f"{mistake.message}; its keys are {keys}") if keys else mistake


def _keys(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def models_in(annotation: Any) -> list[type[BaseModel]]:
    """The models that a type is made of, through unions, lists and maps."""
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in models_in(argument)]


def models_at(model: type[BaseModel], place: Place) -> list[type[BaseModel]]:
    models = [model]
    for key in place:
        fields = [
            field
            for each in models
            for name, field in each.model_fields.items()
            if (field.alias or name) == key
        ]
        if fields:
            models = [inner for field in fields for inner in models_in(field.annotation)]
    return models
