"""Tries a pasted pipeline in a process of its own, which can be killed and which holds no secret.

It is given a `Brief`, and then asks for each look-up with a line of JSON. Its last line is the answer.
"""

import asyncio
import contextlib
import io
import os
import pickle
import sys
from typing import Any

import orjson

from mcl_actions.console import trial_process
from mcl_actions.console.trial_process import Brief
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.errors import DeliveryError, InputError, Refused
from mcl_actions.events.event import SECRET_ASPECTS
from mcl_actions.previews.write_checks import WriteCheck
from mcl_actions.secrets import MASK, Secret, redact

SECONDS = 20.0
_MOST_LOOK_UPS = 2000
_LONGEST_LINE = 8 << 20
_VARIABLES_KEPT = ("PYTHONPATH", "LD_LIBRARY_PATH", "SYSTEMROOT")
_TOO_MUCH = "The trial ended with no answer. It may need more memory, or make more text, than is allowed."


class _WithoutSecrets(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        return (Secret, (MASK,)) if isinstance(value, Secret) else NotImplemented


async def run_trial(brief: Brief, catalogue: Catalogue, check: WriteCheck) -> dict[str, Any]:
    """`problems`, and with an event an `explanation`. Raises InputError if the pipeline passes a limit."""
    pickled = io.BytesIO()
    _WithoutSecrets(pickled).dump(brief)
    process = await asyncio.create_subprocess_exec(
        # -P keeps the working folder, which may hold drop-in code, off the import path.
        *(sys.executable, "-P", "-c", f"from {trial_process.__name__} import main; main()"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env={name: os.environ[name] for name in _VARIABLES_KEPT if name in os.environ},
        limit=_LONGEST_LINE,
    )
    assert process.stdin and process.stdout
    look_ups: list[asyncio.Task[None]] = []
    try:
        async with asyncio.timeout(SECONDS):
            process.stdin.write(pickled.getvalue())
            while "id" in (line := orjson.loads(await process.stdout.readline())):
                if len(look_ups) == _MOST_LOOK_UPS:
                    raise InputError(f"The pipeline was stopped after {_MOST_LOOK_UPS:,} look-ups.")
                look_ups.append(asyncio.create_task(_look_up(line, catalogue, check, process.stdin)))
            return dict(line)
    except TimeoutError:
        raise InputError(f"The pipeline was stopped after {SECONDS:g} seconds.") from None
    except ValueError:
        raise InputError(_TOO_MUCH) from None
    finally:
        for task in look_ups:
            task.cancel()
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


async def _look_up(
    asked: dict[str, Any], catalogue: Catalogue, check: WriteCheck, replies: asyncio.StreamWriter
) -> None:
    answer: object
    try:
        match asked["question"]:
            case ["aspects", urn, names]:
                answer = await catalogue.aspects(urn, set(names) - SECRET_ASPECTS)
            case ["related", urn, direction, types]:
                answer = await catalogue.related(urn, direction, types)
            case ["named", entity_type, name]:
                answer = await catalogue.named(entity_type, name)
            case ["write", payload]:
                answer = await check(payload)
        reply = {"id": asked["id"], "answer": answer}
    except DeliveryError as error:
        reply = {"id": asked["id"], "error": redact(str(error)), "is_refusal": isinstance(error, Refused)}
    replies.write(orjson.dumps(reply) + b"\n")
