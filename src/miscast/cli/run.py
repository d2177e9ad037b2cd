"""`miscast run` and `miscast check`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from miscast.cli import hints, statuses
from miscast.cli.options import Options
from miscast.cli.outputs import Outputs
from miscast.model.findings import Finding, Grade, Report
from miscast.report.text_format import counted, render, summary
from miscast.runtime.interpreter import exits
from miscast.runtime.interpreter.signals import FORWARDED_SIGNALS, uninterrupted
from miscast.runtime.launch.run import Run
from miscast.runtime.records.events import cause_of
from miscast.runtime.records.journal import GAP
from miscast.runtime.records.plan import Plan

if TYPE_CHECKING:
    from miscast.runtime.trial.starting import Keeper


def run(options: Options, outputs: Outputs) -> int:
    plan = Plan("", options.program, options.settings, outputs.start, debug=options.pdb)
    if options.is_trial:
        from miscast.runtime.trial import starting

        return starting.fork(partial(_supervise, plan, options, outputs))
    return Run(plan, partial(_publish, options, outputs)).execute()


def _supervise(plan: Plan, options: Options, outputs: Outputs, start: Callable[[str], "Keeper"]) -> int:
    from miscast.cli import status_line
    from miscast.runtime.trial.folders import new_output_folder
    from miscast.runtime.trial.supervisor import Supervisor

    keep_in = options.keep_outputs
    if not (keep_in or options.settings.limits):  # with no limit it may train for hours
        keep_in = new_output_folder(outputs.start)
    if options.program.is_notebook:
        from miscast.runtime.notebook import kernel

        kernel.publish(options.program.target)
    supervisor = Supervisor(plan, keep_in)
    settings = options.settings
    shows_progress = (settings.is_check or settings.dry) and not options.pdb
    with supervisor.prepared() as folder, status_line.shown(folder, settings, is_wanted=shows_progress) as refresh:
        supervisor.run(start, settings.timeout, forward_signals=True, tick=refresh)
    ending = supervisor.ending
    with uninterrupted():
        if ending.changes.complaint:
            outputs.say(ending.changes.complaint)
        status = _publish(options, outputs, ending.report, ending.status, ending.shown, ending.snapshot)
    if ending.report.outcome != "stopped" and -ending.status in FORWARDED_SIGNALS:
        return exits.die_by(-ending.status)
    return 128 - status if status < 0 else status or (statuses.USAGE if ending.changes.complaint else 0)


def _publish(
    options: Options, outputs: Outputs, report: Report, status: int, shown: list[Finding], snapshot: bytes | None
) -> int:
    closing, lines = _closing(report, options), None
    if shown and not options.output:
        rest = tuple(finding for finding in report.findings if cause_of(finding) not in map(cause_of, shown))
        lines = [*render(replace(report, findings=rest), outputs.start)[:-1], summary(report, closing)]
    written = outputs.save_snapshot(snapshot) & outputs.publish(report, closing, lines)
    if report.internal_errors:
        return statuses.INTERNAL
    if any(finding.severity == "error" for finding in report.findings):
        return statuses.FAULTS
    if not written or GAP in report.unchecked:
        return statuses.USAGE
    if report.outcome in ("failed", "interrupted"):
        return status or statuses.FAULTS
    return statuses.FAULTS if options.strict and statuses.fails_strictly(report) else 0


def _closing(report: Report, options: Options) -> str:
    faults = [finding for finding in report.findings if finding.severity != "note"]
    fixable = [finding for finding in faults if any(fix.grade is not Grade.UNSAFE for fix in finding.fixes)]
    if not fixable:
        return ""
    if len(fixable) < len(faults):
        which = f"{len(fixable)} of the {counted(len(faults), 'fault')}"
    else:
        which = f"the {faults[0].severity}" if len(faults) == 1 else f"all {len(faults)} faults"
    settings = options.settings
    if settings.max_steps:  # `check` may have taken more
        settings = replace(settings, max_steps=max(settings.max_steps, report.steps or 0))
    return f"`{hints.fix_command(options.program, settings)}` can fix {which}."
