"""The example workspace, which `init` copies and `demo` runs."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcl_actions.errors import InputError

_PARTS = (
    "mcl-actions.yaml",
    "pipelines/*.yaml",
    "filters/*.yaml",
    "tables/*.csv",
    "templates/*.j2",
    "actions/*.py",
)
_DRY_RUN = re.compile(r"^mode: dry_run\b.*\n", re.MULTILINE)


def cookbook_folder() -> Path:
    """Inside the package where it was installed from a wheel, and the repository's root in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "cookbook" if (package / "cookbook").is_dir() else package.parent.parent


@contextmanager
def live_cookbook() -> Iterator[Path]:
    """A copy in which no recipe is in dry run, for the stand-ins."""
    with tempfile.TemporaryDirectory(prefix="mcl-actions-") as folder:
        copy_cookbook(Path(folder))
        for recipe in Path(folder).glob("pipelines/*.yaml"):
            recipe.write_text(_DRY_RUN.sub("", recipe.read_text("utf-8")), "utf-8")
        yield Path(folder)


def copy_cookbook(target: Path) -> list[Path]:
    """The files written, relative to `target`. If any is there already, none is written."""
    source = cookbook_folder()
    files = [path.relative_to(source) for pattern in _PARTS for path in sorted(source.glob(pattern))]
    try:
        if taken := [file for file in files if (target / file).exists()]:
            raise InputError(
                f"{target / taken[0]} is there already, so nothing was written; choose another folder"
            )
        for file in files:
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / file, target / file)
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}") from error
    return files
