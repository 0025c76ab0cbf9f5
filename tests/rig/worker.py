"""The real command, in a process of its own."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.rig.waiting import eventually

COMMAND = [sys.executable, "-m", "mcl_actions"]
QUICK_REBALANCE = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def command(*arguments, env=None, timeout=120):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, "COLUMNS": "200", **(env or {})},
    )


def json_lines(*arguments):
    done = command(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


class WorkerProcess:
    """`mcl-actions run` on a workspace whose settings name a `listen` address."""

    def __init__(self, root, *flags, env=None):
        self.root, self._flags, self._env = Path(root), flags, env or {}
        self.url = f"http://{yaml.safe_load((self.root / 'mcl-actions.yaml').read_text())['listen']}"
        self.log_file = self.root / "worker.log"
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, kind, *_):
        self.kill()
        if kind:
            print(self.log[-6000:], file=sys.stderr)

    def start(self):
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*COMMAND, "run", self.root, *self._flags],
                stdout=log,
                stderr=log,
                env={**os.environ, **self._env},
            )
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def terminate(self):
        self.process.terminate()
        return self.process.wait(60)

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def get(self, path):
        """The status and the text, or (None, "") while nothing listens."""
        assert self.process.poll() is None, (
            f"the worker ended with {self.process.returncode}:\n{self.log[-4000:]}"
        )
        try:
            with _DIRECT.open(self.url + path, timeout=20) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def wait_until_ready(self, timeout=90):
        try:
            eventually(lambda: self.get("/readyz")[0] == 200, timeout=timeout)
        except AssertionError as error:
            raise AssertionError(f"not ready: {self.get('/readyz')[1]}") from error
        return self

    def wait_for_problem(self, words, timeout=60):
        """Until `/readyz` names a problem with these words in it. Returns that problem."""

        def named():
            status, text = self.get("/readyz")
            return status == 503 and next(
                (each for each in json.loads(text)["problems"] if words in each), None
            )

        return eventually(named, timeout=timeout, what=f"/readyz names '{words}'")

    def metric(self, name, **labels):
        """The sum of the matching samples, or None if there are none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == f"mcl_actions_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None
