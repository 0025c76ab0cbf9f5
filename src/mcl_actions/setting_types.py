"""Types that the settings of several services share."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def checked_header_name(name: str) -> str:
    if not _HEADER_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a header")
    return name


def _in_workspace(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("root", ""), path.expanduser())


WorkspacePath = Annotated[Path, AfterValidator(_in_workspace)]
"""Relative to the workspace. Validate with the context `{"root": its folder}`."""
