"""The built-in pipeline that keeps our column writes on a column whose stored path changes."""

from dataclasses import replace

from mcl_actions.actions.registry import Registry
from mcl_actions.actions.writes.follow_columns import FollowColumns
from mcl_actions.pipelines.compiler import Compiler
from mcl_actions.pipelines.document import Source
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.settings_file import Declared
from mcl_actions.pipelines.yaml_reader import read_documents

NAME = "(follow columns)"
"""No user's pipeline can be called this."""

# Stored executions find this pipeline again by its text, so it must stay as it is.
_SOURCE = """\
name: follow-columns
description: Built in. Moves what pipelines wrote on a column when DataHub stores it under another path.
when: column.path_changed
do: [follow_columns]
"""


def follow_columns(ui_url: str) -> NativePipeline:
    [document] = read_documents(Source(NAME, _SOURCE), [])
    pipeline = Compiler(Registry({"follow_columns": FollowColumns}), Declared(), ui_url, []).pipeline(
        document
    )
    assert pipeline is not None
    return replace(pipeline, name=NAME)
