"""A small memory that forgets."""

from collections.abc import Callable
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

_MOST = 10_000


class Recent(Generic[Key, Value]):
    """Keeps each value for `lifetime` seconds, and only the newest ten thousand."""

    def __init__(self, lifetime: float, clock: Callable[[], float]) -> None:
        self._lifetime = lifetime
        self._clock = clock
        self._entries: dict[Key, tuple[float, Value]] = {}

    def get(self, key: Key) -> Value | None:
        entry = self._entries.get(key)
        return entry[1] if entry and self._clock() < entry[0] else None

    def put(self, key: Key, value: Value) -> None:
        self._entries.pop(key, None)
        self._entries[key] = (self._clock() + self._lifetime, value)
        if len(self._entries) > _MOST:
            del self._entries[next(iter(self._entries))]
