"""The setting `state`. It can be loaded alone, since the other settings import every action."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.documents.mistakes import Mistakes
from mcl_actions.documents.problems import Problem, WorkspaceError
from mcl_actions.documents.validation import validated
from mcl_actions.secrets import conceal_password
from mcl_actions.workspace.settings_text import Variables, read_document, require_folder


def _checked_state(url: str) -> str:
    conceal_password(url)
    if not url.startswith(("sqlite:///", "postgresql://", "postgres://")) or url == "sqlite:///":
        raise ValueError("write sqlite:///PATH or postgresql://USER:PASSWORD@HOST/DATABASE")
    return url


State = Annotated[str, AfterValidator(_checked_state), Field(repr=False)]
DEFAULT_STATE = "sqlite:///.mcl-actions/state.db"


class _OnlyState(BaseModel):
    model_config = YAML_MAP

    state: State = DEFAULT_STATE


def load_state(root: Path) -> str:
    """A mistake in another setting does not keep an operator from the store."""
    require_folder(root)
    problems: list[Problem] = []
    document = read_document(root, problems)
    written = document.data
    if isinstance(written, dict):
        written = {"state": written["state"]} if "state" in written else {}
    variables = Variables(need_secrets=True, needed=())
    try:
        state = validated(_OnlyState, variables.expand(written, ())).state
    except Mistakes as error:
        variables.mistakes += [each for each in error.mistakes if not variables.excuse(each)]
    problems += variables.problems_in(document)
    if not all(problem.is_warning for problem in problems):
        raise WorkspaceError(sorted(problems))
    return state
