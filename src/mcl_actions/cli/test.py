"""`test`: the pipelines' own tests."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from mcl_actions.cli.opening import open_target
from mcl_actions.cli.options import JsonOption, PipelineOption, TargetArgument
from mcl_actions.cli.progress import showing

if TYPE_CHECKING:
    from mcl_actions.previews.example_runner import Result

_COLOURS = {"-": "red", "+": "green", " ": "dim"}


def test(
    target: TargetArgument = Path(), pipeline: PipelineOption = None, as_json: JsonOption = False
) -> None:
    """Run the tests in each pipeline's file. It needs no DataHub and no secrets, and sends nothing."""
    import asyncio
    from dataclasses import asdict

    from mcl_actions.cli.terminal import print_json, say
    from mcl_actions.documents.phrases import counted
    from mcl_actions.documents.problems import WorkspaceError
    from mcl_actions.previews.example_runner import run_example

    with showing("Reading the files"):
        workspace = open_target(target, need_secrets=False)
    if len(workspace.warnings) < len(workspace.problems):
        raise WorkspaceError(workspace.problems)
    pipelines = workspace.chosen(pipeline)
    results: list[Result] = []
    with asyncio.Runner() as runner, showing("Testing", len(pipelines)) as progress:
        for each in pipelines:
            progress.advance()
            if each.tests and not as_json:
                say((each.name, "bold"))
            for example in each.tests:
                results.append(runner.run(run_example(each, example, workspace.root, workspace.pipelines)))
                print_json(asdict(results[-1])) if as_json else _print(results[-1])
    failed = sum(not result.passed for result in results)
    if not as_json:
        if results:
            say()
        if untested := [each.name for each in pipelines if not each.tests]:
            say(("Without tests: ", "yellow"), ", ".join(untested))
        verdict = f"{failed} of {counted(len(results), 'test')} failed." if failed else None
        passed = f"{counted(len(results), 'test')} passed." if results else "There are no tests to run."
        say((verdict or passed, "bold red" if failed else "bold green"))
    if failed:
        raise typer.Exit(1)


def _print(result: "Result") -> None:
    from mcl_actions.cli.terminal import say

    if result.passed:
        say(("  ok    ", "green"), result.name)
        return
    say(("  FAIL  ", "bold red"), result.name, (f"  {result.file}:{result.line}", "dim"))
    if result.difference:
        say(
            ("        - expected, but did not happen", "red"),
            ("   + happened, but was not expected", "green"),
        )
    for line in result.difference:
        say((f"        {line}", _COLOURS[line[0]]))
    for reason in result.reasons:
        say(f"        {reason}")
