"""`backtest`: what pipelines would have done over the history that is still retained."""

from pathlib import Path

import typer

from mcl_actions.cli.options import JsonOption, PipelineOption, SinceOption, WorkspaceOption


def backtest(
    since: SinceOption,
    workspace: WorkspaceOption = Path(),
    pipeline: PipelineOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what pipelines would have done since a time. Nothing is sent, written or stored."""
    import asyncio

    from mcl_actions.cli.backtest_report import run_backtest
    from mcl_actions.pipelines.workspace import load_workspace

    loaded = load_workspace(workspace, need_secrets=False)
    pipelines = [each for each in loaded.chosen(pipeline) if pipeline or each.mode != "disabled"]
    if not asyncio.run(run_backtest(loaded.settings, pipelines, since, as_json=as_json)):
        raise typer.Exit(1)
