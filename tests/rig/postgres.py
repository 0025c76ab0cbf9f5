"""A real PostgreSQL server on loopback, in a temporary folder."""

import os
import pwd
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.rig.waiting import eventually, free_port

OTHER_SESSIONS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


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
        self._process = self._shared = None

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

    def emptied_database(self):
        """The same one each time, since a new one is hundreds of files. Whoever still uses it is cut off."""
        self._shared = self._shared or self.new_database()
        with psycopg.connect(self._shared, autocommit=True) as connection:
            connection.execute(f"SELECT pg_terminate_backend(pid) {OTHER_SESSIONS}")
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return self._shared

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


class Distant:
    """A database that is `seconds` further away, there and back. Use `url`; `round_trips` counts them."""

    def __init__(self, url, seconds=0.0):
        self.round_trips = 0
        self._target, self._seconds = urlsplit(url), seconds
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._relay)
        self._server.daemon_threads = True
        self.url = url.replace(f":{self._target.port}/", f":{self._server.server_address[1]}/")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _relay(self, client, *_):
        with socket.create_connection(("127.0.0.1", self._target.port)) as server, suppress(ConnectionError):
            other, last = {client: server, server: client}, server
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (speaker := select.select([*other], [], [])[0][0]).recv(1 << 20):
                if speaker is client and last is server:
                    self.round_trips += 1
                    time.sleep(self._seconds)
                other[last := speaker].sendall(data)


def stored_bytes(url):
    """The size of a store of either kind, with its indexes."""
    if url.startswith("sqlite:///"):
        return Path(url.removeprefix("sqlite:///")).stat().st_size
    with psycopg.connect(url) as connection:
        sizes = connection.execute("SELECT pg_total_relation_size(relid) FROM pg_stat_user_tables")
        return sum(size for (size,) in sizes)


@contextmanager
def pgbouncer(url):
    """The URL of the same database through PgBouncer, in transaction mode, with few sessions to share."""
    target, port = urlsplit(url), free_port()
    with tempfile.TemporaryDirectory(prefix="pgbouncer-") as folder:
        Path(folder).chmod(0o755)
        settings = Path(folder, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={target.port} user=test\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        process = subprocess.Popen([shutil.which("pgbouncer"), "--quiet", settings], **_account())
        try:
            eventually(lambda: _listens(port), what="PgBouncer listens")
            yield url.replace(f":{target.port}/", f":{port}/")
        finally:
            process.terminate()
            process.wait(60)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
