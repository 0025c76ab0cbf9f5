"""The line that long commands show, on a real pseudo-terminal."""

import logging
import os
import pty
import select
import sys

import pytest

from mcl_actions.cli import progress as progress_module
from mcl_actions.cli.progress import showing
from mcl_actions.cli.terminal import print_json, say

ERASE_LINE = "\x1b[2K"


@pytest.fixture
def terminal(monkeypatch):
    """Calling it puts standard error on the terminal. It gives a function that reads up to a text."""
    monkeypatch.setenv("TERM", "xterm")
    reader, writer = pty.openpty()

    def read_until(text):
        shown = b""
        while text.encode() not in shown:
            assert select.select([reader], [], [], 10)[0], shown
            shown += os.read(reader, 65536)
        return shown.decode()

    with os.fdopen(writer, "w", buffering=1, encoding="utf-8") as stream, monkeypatch.context() as patch:
        yield lambda: patch.setattr(sys, "stderr", stream) or read_until
    os.close(reader)


def test_quick_work_shows_nothing(terminal):
    read_until = terminal()
    with showing("Reading", 2) as progress:
        progress.advance()
    print("end", file=sys.stderr, flush=True)
    assert read_until("end").strip() == "end"


def test_long_work_shows_its_share_and_keeps_out_of_the_way(capsys, terminal, monkeypatch):
    monkeypatch.setattr(progress_module, "QUIET_SECONDS", 0)
    read_until = terminal()
    monkeypatch.setattr(logging.getLogger(), "handlers", [logging.StreamHandler(sys.stderr)])
    with showing("Reading", 4) as progress:
        progress.advance()
        assert "Reading" in read_until("25%")
        progress.advance()
        read_until("50%")
        print_json({"piped": True})
        logging.getLogger("test").warning("logged")
        assert f"{ERASE_LINE}logged" in read_until("logged")
        say("said " * 40 + "whole", stderr=True)
        assert ERASE_LINE + "said " * 40 in read_until("whole")
    print("end", file=sys.stderr, flush=True)
    assert f"{ERASE_LINE}end" in read_until("end")
    assert capsys.readouterr().out == '{"piped":true}\n'


def test_a_log_gets_lines_only_where_they_are_asked_for(capsys):
    with showing("Scanning", logged_as="entities") as logged, showing("Reading") as silent:
        logged.set(500, 1200)
        silent.set(1, 2)
    assert capsys.readouterr().err == "500 of 1,200 entities\n"
