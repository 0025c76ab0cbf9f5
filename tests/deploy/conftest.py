import os
import subprocess

import pytest

from tests.rig.programs import find_program


@pytest.fixture
def run(pytestconfig):
    """Runs a program on the PATH from the repository's root, with none of the caller's variables."""

    def run(program, *arguments, env=None, ok=True):
        done = subprocess.run(
            [find_program(program), *map(str, arguments)],
            cwd=pytestconfig.rootpath,
            env={name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | (env or {}),
            capture_output=True,
            text=True,
        )
        assert (done.returncode == 0) == ok, done.stdout + done.stderr
        return done.stdout if ok else done.stderr

    return run
