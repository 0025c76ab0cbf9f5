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
    from mcl_actions.workspace.workspace import load_workspace

    loaded = load_workspace(workspace, need_secrets=False)
    pipelines = [each for each in loaded.chosen(pipeline) if pipeline or each.mode != "disabled"]
    if keeping := [each.name for each in pipelines if each.tracking]:
        advice = "DataHub's past state is not known; `scan --dry-run` tries rules on its present one"
        typer.echo(f"Left out, as they keep findings: {', '.join(keeping)}. {advice}", err=True)
    if reports := [each.name for each in pipelines if each.report]:
        typer.echo(f"Left out, as they are reports and take no events: {', '.join(reports)}.", err=True)
    pipelines = [each for each in pipelines if not (each.tracking or each.report)]
    if not asyncio.run(run_backtest(loaded.settings, pipelines, since, as_json=as_json)):
        raise typer.Exit(1)
