"""A drop-in action. Its class's name in snake case is the step's name, and its fields are the step's keys."""

import json
from pathlib import Path

from mcl_actions import Action, Attempt

WORKSPACE = Path(__file__).parent.parent


class AuditFile(Action):
    """Append each execution to a file, as a line of JSON."""

    shorthand = "path"
    path: Path
    """Relative to the workspace."""

    def perform(self, attempt: Attempt) -> str:
        target = WORKSPACE / self.path
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"id": attempt.id, **attempt.payload}) + "\n")
        return f"appended to {self.path}"
