"""A retry by hand goes by the tables and templates as they are now, so that a corrected cell counts."""

from collections.abc import Collection, Mapping

from mcl_actions.pipelines.pipeline import revision_of
from mcl_actions.store import admission, operations
from mcl_actions.store.sql import Transaction
from mcl_actions.workspace.definition import files_in, with_files


def retry_with_files(
    tx: Transaction, seqs: Collection[int], who: str, files: Mapping[str, str | None]
) -> int:
    """`files` has the texts, by name. One that is gone or unreadable stays as it was."""
    for revision in operations.revisions_to_retry(tx, seqs):
        definition = admission.definition_of(tx, revision)
        used = files_in(definition)
        current = {name: files.get(name) or text for name, text in used.items()}
        if current != used:
            revised = with_files(definition, current)
            operations.revise(tx, seqs, revision, revision_of(revised), revised)
    return operations.retry(tx, seqs, who)
