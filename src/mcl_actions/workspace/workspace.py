"""A workspace: its settings, pipelines, what they share and drop-in actions, loaded and checked together."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcl_actions.actions.registry import BrokenPlugin, Registry, built_in, load_registry
from mcl_actions.documents.document import Document, YamlSource
from mcl_actions.documents.mistakes import Mistake, unknown
from mcl_actions.documents.problems import Problem, WorkspaceError
from mcl_actions.documents.text_files import read_text
from mcl_actions.documents.yaml_reader import LONGEST_FILE, read_documents, read_file
from mcl_actions.errors import InputError
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.workspace.compiler import Compiler
from mcl_actions.workspace.definition import read_definition, with_files
from mcl_actions.workspace.settings import Settings
from mcl_actions.workspace.settings_file import Declared, SettingsFile, read_settings
from mcl_actions.workspace.settings_text import SETTINGS_FILES, require_folder
from mcl_actions.workspace.shared_files import LONGEST_SHARED_FILE, SUFFIXES, SharedFiles

FOLDERS = ("pipelines", "filters", *SUFFIXES, "actions")
_YAML = (".yaml", ".yml")


@dataclass(slots=True)
class Workspace:
    root: Path
    settings_file: SettingsFile
    registry: Registry
    pipelines: list[NativePipeline] = field(default_factory=list)
    """In every mode."""
    filters: list[Document] = field(default_factory=list)
    foreign: list[Path] = field(default_factory=list)
    """The files in `pipelines/` that are in the official framework's form."""
    problems: list[Problem] = field(default_factory=list)
    documents: dict[str, list[Document]] = field(default_factory=dict)
    """What each file of pipelines or filters held, by its name within the workspace."""
    shared: dict[str, str | None] = field(default_factory=dict)
    """The text of each table and template, likewise, or None if it could not be read."""

    @property
    def settings(self) -> Settings:
        return self.settings_file.settings

    @property
    def warnings(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.is_warning]

    @property
    def files(self) -> list[Path]:
        """The files that it is made of as they are now, so a new one shows up here."""
        settings = [self.root / name for name in SETTINGS_FILES if (self.root / name).exists()]
        drop_ins = sorted((self.root / "actions").glob("*.py"))
        return [
            *settings,
            *yaml_files(self.root / "pipelines"),
            *yaml_files(self.root / "filters"),
            *_shared_files(self.root),
            *drop_ins,
        ]

    def chosen(self, name: str | None) -> list[NativePipeline]:
        """The pipeline of this name, or all of them."""
        found = [each for each in self.pipelines if name is None or each.name.casefold() == name.casefold()]
        if name is not None and not found:
            raise InputError(unknown(name, "a pipeline", [each.name for each in self.pipelines]))
        return found

    def restore(self, definition: str) -> NativePipeline:
        """Build a pipeline from its stored definition. Raises InputError if that is no longer possible."""
        stored = read_definition(definition)
        problems: list[Problem] = []
        # A step may not fit what its connection has become, and must still finish as it was planned.
        for connections in (self.settings_file.connections, Declared()):
            problems = []
            compiler = self._compiler(self.registry, connections, stored.files, problems)
            compiler.is_stored = True
            _add_filters(
                compiler, [each for part in stored.filters for each in read_documents(part, problems)]
            )
            for document in read_documents(stored.pipeline, problems):
                with compiler.shared.in_scope():
                    pipeline = compiler.pipeline(document, stored.connections)
                if pipeline and all(problem.is_warning for problem in problems):
                    return replace(pipeline, definition=definition)
        raise WorkspaceError(problems)

    def draft(self, text: str, registry: Registry | None = None) -> tuple[NativePipeline, list[Problem]]:
        """A pasted pipeline and its warnings, with these filters and connections but not these plugins."""
        if len(text) > LONGEST_FILE:
            raise InputError(f"a pipeline has at most {LONGEST_FILE:,} characters")
        problems: list[Problem] = []
        source = YamlSource(
            "draft.yaml", text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        )
        documents = read_documents(source, problems)
        of_filters: list[Problem] = []
        compiler = self._compiler(
            registry or built_in(), self.settings_file.connections, self.shared, of_filters
        )
        _add_filters(compiler, self.filters)
        compiler.problems = problems
        pipeline = _compile(compiler, documents[0]) if documents else None
        if pipeline:
            used = {
                (part.file, line)
                for part in read_definition(pipeline.definition).filters
                for line in range(part.first_line, part.first_line + len(part.lines) - 1)
            }
            problems += [problem for problem in of_filters if (problem.file, problem.line) in used]
        if len(documents) > 1 or not (documents or problems):
            problems.append(Problem(source.file, 0, 0, "write one pipeline, with `name`, `when` and `do`"))
        if pipeline is None or not all(problem.is_warning for problem in problems):
            raise WorkspaceError(sorted(problems))
        return pipeline, sorted(problems)

    def _compiler(
        self,
        registry: Registry,
        connections: Declared,
        shared: Mapping[str, str | None],
        problems: list[Problem],
    ) -> Compiler:
        ui_url = self.settings.datahub.ui_url
        return Compiler(registry, connections, ui_url, problems, shared=SharedFiles(shared, problems))


def _add_filters(compiler: Compiler, documents: Sequence[Document]) -> None:
    with compiler.shared.in_scope():
        compiler.add_filters(documents)


def _compile(compiler: Compiler, document: Document) -> NativePipeline | None:
    """Compile a pipeline, and add to its stored definition the tables and templates that it uses."""
    with compiler.shared.in_scope() as used:
        pipeline = compiler.pipeline(document)
    if pipeline is None:
        return None
    used.tables.update(pipeline.criteria.tables)
    files = compiler.shared.texts_of(used)
    return replace(pipeline, definition=with_files(pipeline.definition, files)) if files else pipeline


@dataclass(frozen=True, slots=True)
class Kept:
    """For a reload: the files in `names` are taken from the `earlier` workspace instead of from disk."""

    earlier: Workspace
    names: Collection[str]


def load_workspace(root: Path, *, need_secrets: bool = True) -> Workspace:
    """Raises an InputError that shows every mistake."""
    workspace = inspect_workspace(root, need_secrets=need_secrets)
    if len(workspace.warnings) < len(workspace.problems):
        raise WorkspaceError(workspace.problems)
    return workspace


def load_settings(root: Path, *sections: str) -> Settings:
    """Only the settings. Pipelines are not read, and only the secrets of these sections must be set."""
    require_folder(root)
    problems: list[Problem] = []
    settings = read_settings(root, problems, need_secrets=False, needed=sections).settings
    if not all(problem.is_warning for problem in problems):
        raise WorkspaceError(sorted(problems))
    return settings


def inspect_workspace(
    root: Path, *, need_secrets: bool, only: Sequence[Path] | None = None, kept: Kept | None = None
) -> Workspace:
    """As much as can be loaded, with its `problems`. `only` stands in for the files in `pipelines/`."""
    require_folder(root)
    problems: list[Problem] = []
    if kept and any(name in kept.names for name in SETTINGS_FILES):
        settings_file = kept.earlier.settings_file
    else:
        settings_file = read_settings(root, problems, need_secrets=need_secrets)
    workspace = Workspace(root, settings_file, _registry(root, kept), problems=problems)

    def files(folder: str) -> list[Path]:
        held = [root / name for name in kept.names if name in kept.earlier.documents] if kept else []
        present = [
            each for each in yaml_files(root / folder) if not (kept and name_within(root, each) in kept.names)
        ]
        return sorted(present + [each for each in held if each.is_relative_to(root / folder)])

    def read(path: Path, problems: list[Problem]) -> list[Document]:
        name = name_within(root, path)
        workspace.documents[name] = (
            kept.earlier.documents[name] if kept and name in kept.names else read_file(path, name, problems)
        )
        return workspace.documents[name]

    problems += [_plugin_problem(root, broken) for broken in workspace.registry.broken]
    workspace.shared = _read_shared(root, kept, problems)
    compiler = workspace._compiler(workspace.registry, settings_file.connections, workspace.shared, problems)
    for path in files("filters"):
        known = len(problems)
        documents = read(path, problems)
        compiler.has_every_filter &= bool(documents) or len(problems) == known
        workspace.filters += documents
    _add_filters(compiler, workspace.filters)
    for path in files("pipelines") if only is None else only:
        found: list[Problem] = []
        documents = read(path, found)
        if any(
            isinstance(each.data, dict) and {"source", "action"} <= each.data.keys() for each in documents
        ):
            workspace.foreign.append(path)
            continue
        if not documents and not found:
            found.append(
                Problem(name_within(root, path), 0, 0, "this file holds no pipeline", is_warning=True)
            )
        problems += found
        workspace.pipelines += filter(None, (_compile(compiler, each) for each in documents))
    problems += _former_names_in_use(workspace.pipelines)
    if only is None:
        problems += _reports_on_no_rule(workspace.pipelines)
    problems += _stray_files(root) + settings_file.document.locate(_settings_warnings(workspace))
    in_error = {each.position for each in problems if each.line and not each.is_warning}
    problems[:] = sorted({each for each in problems if not (each.is_warning and each.position in in_error)})
    return workspace


def shared_texts(root: Path) -> dict[str, str | None]:
    """Of the tables and templates, without the rest of the workspace."""
    return _read_shared(root, None, [])


def _read_shared(root: Path, kept: Kept | None, problems: list[Problem]) -> dict[str, str | None]:
    texts = {name: text for name, text in kept.earlier.shared.items() if name in kept.names} if kept else {}
    for path in _shared_files(root):
        name = name_within(root, path)
        if not (kept and name in kept.names):
            try:
                texts[name] = read_text(path, limit=LONGEST_SHARED_FILE)
            except InputError as error:
                texts[name] = None
                problems.append(Problem(name, 0, 0, str(error).replace(str(path), "this file")))
    return texts


def _shared_files(root: Path) -> list[Path]:
    return [
        path
        for folder, suffix in SUFFIXES.items()
        for path in _visible_files(root / folder)
        if path.suffix.lower() == suffix
    ]


def _registry(root: Path, kept: Kept | None) -> Registry:
    registry = load_registry(root / "actions")
    if kept is None:
        return registry

    def is_kept(plugin: type) -> bool:
        package, _, stem = plugin.__module__.rpartition(".")
        return package.startswith("mcl_actions_drop_ins_") and f"actions/{stem}.py" in kept.names

    mixed = Registry(
        {name: each for name, each in registry.actions.items() if not is_kept(each)},
        {name: each for name, each in registry.matchers.items() if not is_kept(each)},
        [each for each in registry.broken if _plugin_problem(root, each).file not in kept.names],
    )
    for name, plugin in (*kept.earlier.registry.actions.items(), *kept.earlier.registry.matchers.items()):
        if is_kept(plugin) and (fault := mixed.add(name, plugin)):
            mixed.broken.append(BrokenPlugin(root / "actions", 0, fault))
    return mixed


def yaml_files(folder: Path) -> list[Path]:
    return [path for path in _visible_files(folder) if path.suffix.lower() in _YAML]


def name_within(root: Path, path: Path) -> str:
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)


def _visible_files(folder: Path) -> list[Path]:
    """Hidden ones are left out: editors keep copies there, and Kubernetes a second view of a ConfigMap."""
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in files if not name.startswith((".", "~$"))]
    return sorted(found)


def _reports_on_no_rule(pipelines: Sequence[NativePipeline]) -> Iterator[Problem]:
    """Only a warning, since the rule's file may be away for a moment."""
    rules = [each.name for each in pipelines if each.tracking]
    for pipeline in pipelines:
        keys = pipeline.report and (pipeline.report.score or pipeline.report.findings)
        if keys and keys.pipeline and keys.pipeline not in rules:
            message = unknown(keys.pipeline, "a pipeline that keeps findings", rules)
            yield from pipeline.document.locate(
                [Mistake(("report",), message, keys.pipeline, is_warning=True)]
            )


def _former_names_in_use(pipelines: Sequence[NativePipeline]) -> Iterator[Problem]:
    """Two pipelines would take the same findings and writes from each other."""
    holders = {each.name: each for each in pipelines}
    for pipeline in pipelines:
        for name in pipeline.formerly:
            holder = holders.setdefault(name, pipeline)
            if holder is not pipeline:
                how = (
                    "is still the name of a pipeline"
                    if holder.name == name
                    else f"is the former name of {holder.name} too"
                )
                yield from pipeline.document.locate([Mistake(("formerly",), f"'{name}' {how}")])


def _stray_files(root: Path) -> list[Problem]:
    strays = [
        (path, ".yaml")
        for folder in ("pipelines", "filters")
        for path in _visible_files(root / folder)
        if path.suffix.lower() == ".txt" and Path(path.stem).suffix.lower() in _YAML
    ]
    strays += [
        (path, suffix)
        for folder, suffix in SUFFIXES.items()
        for path in _visible_files(root / folder)
        if path.suffix.lower() not in (suffix, ".md")
    ]
    message = "this file is not read, because its name does not end in {}"
    return [
        Problem(name_within(root, path), 0, 0, message.format(end), is_warning=True) for path, end in strays
    ]


def _plugin_problem(root: Path, broken: BrokenPlugin) -> Problem:
    if isinstance(broken.where, str):
        return Problem(f"the entry point {broken.where}", 0, 0, broken.message)
    return Problem(name_within(root, broken.where), broken.line, 0, broken.message)


def _settings_warnings(workspace: Workspace) -> list[Mistake]:
    settings = workspace.settings
    warnings = [
        Mistake(("connections", name), message, on_key=True, is_warning=True)
        for name, connection in settings.connection.items()
        for message in getattr(connection, "warnings", ())
    ]
    if settings.datahub.write == "platform":
        message = "the Platform API has no patches or conditions, so a write can race a person's edit"
        warnings.append(Mistake(("datahub", "write"), message, is_warning=True))
    return warnings
