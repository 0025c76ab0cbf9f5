"""A real PostgreSQL server on loopback, in a temporary folder."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.rig.waiting import eventually, free_port


def find_binaries():
    """The folder that holds `initdb` and `postgres`, or None."""
    packaged = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    initdb = packaged[-1] if packaged else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def _account():
    """PostgreSQL refuses to run as root."""
    if os.geteuid():
        return {}
    try:
        user = pwd.getpwnam("postgres")
    except KeyError:
        user = pwd.getpwnam("nobody")
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


class Postgres:
    def __init__(self, *, durable=False):
        """`durable` turns fsync on, as a benchmark needs."""
        self.port = free_port()
        self._binaries = find_binaries()
        self._account = _account()
        self._durable = durable
        self._process = None

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._log = self._folder / "output.log"
        try:
            if self._account:
                os.chown(self._folder, self._account["user"], self._account["group"])
            options = ["--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
            if self._launch("initdb", *options).wait():
                raise RuntimeError(f"initdb failed:\n{self._log.read_text()}")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        """Start, or start again on the same data and port, and wait until it serves."""
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "shared_buffers": "32MB",
            "fsync": "on" if self._durable else "off",
        }
        self._process = self._launch("postgres", *(f"--{key}={value}" for key, value in settings.items()))
        eventually(self._serves, timeout=60, what="PostgreSQL serves")

    def stop(self):
        """A fast shutdown: open connections are cut."""
        if process := self._process:
            self._process = None
            process.send_signal(signal.SIGINT)
            process.wait(60)

    def new_database(self):
        name = f"test_{uuid.uuid4().hex[:12]}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://test@127.0.0.1:{self.port}/{database}"

    def _launch(self, program, *arguments):
        command = [self._binaries / program, "-D", self._folder / "data", *arguments]
        with self._log.open("ab") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=self._folder, **self._account)

    def _serves(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"PostgreSQL stopped as it started:\n{self._log.read_text()[-4000:]}")
        try:
            psycopg.connect(self._url("postgres"), connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True
