"""`lookup('NAME', column=value)` in templates: checked against the tables at load, and answered from them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from jinja2 import TemplateRuntimeError, nodes, pass_context
from jinja2.runtime import Context

from mcl_actions.changes.kinds import KINDS
from mcl_actions.datahub.urn import Urn
from mcl_actions.documents.mistakes import Mistake, quoted, unknown
from mcl_actions.filters.vocabulary import FIELDS, NAMES
from mcl_actions.templates.sandbox import RENDERING, Absent, Rendering, texts_of
from mcl_actions.templates.tables import ColumnIndex, LookupTable, field_name
from mcl_actions.templates.usage import Usage

Tables = Mapping[str, LookupTable | None]
"""By name, in lower case. None for one whose own mistake has been reported."""

_HOLD_URNS = {name for name, field in FIELDS.items() if field.refers_to} | {
    name for kind in KINDS.values() for name, field in kind.fields.items() if field.refers_to
}
_HOW = "write the table's name in quotes and then a value, as in lookup('teams', domain=entity.domain)"

# Templates are built deep inside pydantic validators, a plugin's among them, where no argument reaches.
_in_scope: ContextVar[tuple[Tables, set[str]]] = ContextVar("tables")


@contextmanager
def tables_in_scope(tables: Tables) -> Iterator[set[str]]:
    """Templates that are built within it can look these up. It gives the names of those that they do."""
    used: set[str] = set()
    token = _in_scope.set((tables, used))
    try:
        yield used
    finally:
        _in_scope.reset(token)


class _NoRow(Absent):
    """Also stays empty through a method, as in `.owners.split(',')`."""

    __slots__ = ()

    def __call__(self, *_: Any, **__: Any) -> "_NoRow":  # type: ignore[override]
        return self


class Lookup:
    """One template's `lookup` function. Building it adds to `usage` the tables, look-ups and mistakes."""

    def __init__(self, tree: nodes.Template, usage: Usage) -> None:
        self._usage = usage
        self._tables: dict[str, LookupTable] = {}
        self._columns_read: defaultdict[str, set[str]] = defaultdict(set)
        self._other_keys: dict[str, dict[str, ColumnIndex]] = {}
        """For a table that is searched by its first column, the columns that may have been first before."""
        if any(each.name == "lookup" and each.ctx != "load" for each in tree.find_all(nodes.Name)):
            return  # The template has a variable of its own by this name.
        calls = [each for each in tree.find_all(nodes.Call) if _is_lookup(each.node)]
        if len(calls) < sum(map(_is_lookup, tree.find_all(nodes.Name))):
            usage.mistakes.append(Mistake((), _HOW, "lookup"))
        table_of = {id(call): name for call in calls if (name := self._read_call(call))}
        if table_of:
            self._check_columns(tree, table_of)
        for call in calls:
            if id(call) in table_of and not call.kwargs:
                self._guard_against_reordering(table_of[id(call)])

    @pass_context
    def row(self, context: Context, written: str, value: Any = None, /, **keys: Any) -> Any:
        """`value` is sought in the first column, if no column is named."""
        rendering: Rendering = context[RENDERING]
        name = written.casefold()
        table = self._tables[name]
        if keys:
            sought = {column: _spellings(each, rendering) for column, each in keys.items()}
            return table.row_for(sought) or _NoRow()
        texts = _spellings(value, rendering)
        if row := table.row_for({table.columns[0]: texts}):
            return row
        for column, index in self._other_keys[name].items():
            if any(texts) and index.rows_for(texts):
                raise TemplateRuntimeError(
                    f"the table {name} has {quoted(texts[0])} in the column '{column}', and not in its "
                    f"first, '{table.columns[0]}'. {_advice(name, column)}"
                )
        return _NoRow()

    def _read_call(self, call: nodes.Call) -> str | None:
        """The table's name, unless the call has a mistake."""
        match call:
            case nodes.Call(args=[nodes.Const(value=str(written)), *unnamed], dyn_args=None, dyn_kwargs=None):
                named = {field_name(keyword.key) for keyword in call.kwargs}
                if len(named) == len(call.kwargs) and len(unnamed) == (0 if named else 1):
                    return self._read_table(written, call)
        self._usage.mistakes.append(Mistake((), _HOW, "lookup"))
        return None

    def _read_table(self, written: str, call: nodes.Call) -> str | None:
        tables, used = _in_scope.get(({}, set()))
        name = written.casefold()
        if name not in tables:
            self._usage.mistakes.append(Mistake((), unknown(written, "a table in tables/", tables), written))
        if not (table := tables.get(name)):
            return None
        self._tables[name] = table
        self._usage.tables.add(name)
        used.add(name)
        for keyword in call.kwargs:
            keyword.key = self._column(name, keyword.key)
        for column in [keyword.key for keyword in call.kwargs] or table.columns[:1]:
            if column in table.columns:
                table.index(column)  # Now, since a large one would take all of a rendering's time.
        if any(map(_may_be_a_urn, [*call.args, *call.kwargs])):
            self._usage.look_ups.add(NAMES)
        return name

    def _column(self, table: str, written: str) -> str:
        if field_name(written) not in (columns := self._tables[table].columns):
            message = unknown(written, f"a column of the table {table}", columns)
            self._usage.mistakes.append(Mistake((), message, written))
        return field_name(written)

    def _check_columns(self, tree: nodes.Template, table_of: dict[int, str]) -> None:
        """Also respells each as the rows have it, so that `row['Slack Channel']` works."""
        assigned = {id(each.target): each.node for each in tree.find_all(nodes.Assign)}
        for block in tree.find_all(nodes.With):
            assigned |= zip(map(id, block.targets), block.values, strict=True)
        held: defaultdict[str, set[str | None]] = defaultdict(set)
        for name in tree.find_all(nodes.Name):
            if name.ctx != "load":
                held[name.name].add(table_of.get(id(assigned.get(id(name)))))

        def column(row: nodes.Node, written: str) -> str:
            tables = held[row.name] if isinstance(row, nodes.Name) else {table_of.get(id(row))}
            table = next(iter(tables)) if len(tables) == 1 else None
            if table is None:
                return written
            self._columns_read[table].add(field_name(written))
            return self._column(table, written)

        for attribute in tree.find_all(nodes.Getattr):
            attribute.attr = column(attribute.node, attribute.attr)
        for item in tree.find_all(nodes.Getitem):
            if isinstance(item.arg, nodes.Const) and isinstance(item.arg.value, str):
                item.arg.value = column(item.node, item.arg.value)

    def _guard_against_reordering(self, name: str) -> None:
        """A call that names no column relies on the key being first, which one drag in a spreadsheet ends."""
        table, read = self._tables[name], self._columns_read[name]
        first, *others = table.columns
        if others and read == {first}:
            message = (
                f"this searches the table {name} by its first column, '{first}', only to read that column. "
                f"{_advice(name, others[0])}"
            )
            self._usage.warnings.append(Mistake((), message, "lookup", is_warning=True))

        # In a table of users and their managers, someone may rightly appear as a manager alone.
        def holds_answers(column: str) -> bool:
            return read == {column} or (column in read and table.index(column).has_repeats)

        self._other_keys[name] = {each: table.index(each) for each in others if not holds_answers(each)}


def _advice(table: str, column: str) -> str:
    return f"Were its columns reordered? Name the one to search, as in lookup('{table}', {column}=…)"


def _spellings(value: Any, rendering: Rendering) -> list[str]:
    """As in `where`, a URN also goes by its id and its display name, and a list by any of its items."""
    texts = [text.strip() for text in texts_of(value, rendering)] or [""]
    urns = [text for text in texts if text.startswith("urn:li:")]
    return texts + [name for urn in urns for name in (Urn.lenient(urn).name, rendering.name(urn))]


def _is_lookup(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Name) and node.name == "lookup"


def _may_be_a_urn(value: nodes.Node) -> bool:
    """Display names cost a request, which `entity.name` has no need of."""
    for node in (value, *value.find_all(nodes.Node)):
        if isinstance(node, nodes.Getattr) and node.attr in _HOLD_URNS:
            return True
        if isinstance(node, nodes.Name) and node.name not in ("entity", "event", "change"):
            return True
    return False
