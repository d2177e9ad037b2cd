"""`miscast fix`."""

import linecache
import os
import signal
import sys
from dataclasses import replace

from miscast.cli import statuses
from miscast.cli.options import Options
from miscast.cli.outputs import Outputs
from miscast.fix import writing
from miscast.fix.search import MAX_RUNS, Result, Search
from miscast.fix.trials import Trial, Trials
from miscast.model import made_up
from miscast.model.findings import Report
from miscast.report.text_format import counted
from miscast.runtime.interpreter.exits import die_by
from miscast.runtime.interpreter.signals import FORWARDED_SIGNALS, handled_by
from miscast.runtime.program import UsageError
from miscast.runtime.trial.starting import Launch
from miscast.source.edits import EditError

SHOWN_OUTPUT_LINES = 30


class _Interrupted(BaseException):
    pass


def fix(options: Options, outputs: Outputs, launch: Launch | None = None) -> int:
    if options.program.is_notebook:
        from miscast.runtime.notebook import kernel

        kernel.publish(options.program.target)
    trials = Trials(options.program, options.settings, launch, options.keep_outputs)
    heeded = [number for number in FORWARDED_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    with handled_by(_interrupt, heeded):
        return _search(trials, options, outputs)


def _search(trials: Trials, options: Options, outputs: Outputs) -> int:
    progress = outputs.say if options.format == "text" or options.output else lambda message: None
    search = Search(trials.run, progress, unsafe=options.unsafe)
    try:
        progress(
            f"the program will run once to find faults, then usually three times to prove a patch ({MAX_RUNS} at most)"
        )
        result = search.run()
        for notice in filter(None, dict.fromkeys([*trials.notices, result.report.compared])):
            progress(notice)
        return _conclude(result, trials, options, outputs)
    except UsageError:
        if trials.first_report and trials.first_report.findings:
            outputs.publish(trials.with_files(trials.first_report), "No patch.")
        raise
    except _Interrupted as interruption:
        trials.close()
        _conclude_early(search.so_far(), trials, outputs)
        return die_by(interruption.args[0])
    finally:
        trials.close()


def _interrupt(number: int) -> None:
    _ignore_signals()  # a second Ctrl-C must not stop the trial from being cleared away
    raise _Interrupted(number)


def _ignore_signals() -> None:
    for number in FORWARDED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _conclude(result: Result, trials: Trials, options: Options, outputs: Outputs) -> int:
    report, patch = trials.with_files(result.report), result.patch
    for span in (edit.span for finding in report.findings for fix in finding.fixes for edit in fix.edits):
        linecache.getlines(span.file)  # the report quotes the files as they were
    printed = _print_diff(writing.diff(patch, outputs.start), outputs)
    left, refusal = result.before, None
    if options.write and patch.files:
        _ignore_signals()  # once the files change, the report has to say so
        try:
            writing.write(patch)
            left = result.after
        except EditError as error:
            refusal = f"Nothing was written: {error}."
    if result.after.failed_otherwise and not result.after.timeout and (options.format == "text" or options.output):
        _show_output(result.after, outputs)
    written = outputs.publish(report, refusal or _closing(result, options, outputs.start))
    if report.internal_errors:
        return statuses.INTERNAL
    if not left.is_clean or (options.strict and statuses.fails_strictly(left.report)) or refusal:
        return statuses.FAULTS
    return 0 if written and printed else statuses.USAGE


def _conclude_early(result: Result | None, trials: Trials, outputs: Outputs) -> None:
    """What is proven by then is printed, and never written."""
    report, closing = trials.first_report or Report(), "Interrupted."
    if result is not None:
        _print_diff(writing.diff(result.patch, outputs.start), outputs)
        report = result.report
        closing += " The patch holds what was proven by then, before any check on the CPU; nothing was written."
    outputs.publish(trials.with_files(replace(report, outcome="interrupted", ending=())), closing)


def _print_diff(diff: bytes, outputs: Outputs) -> bool:
    try:
        sys.stdout.buffer.write(diff)
        sys.stdout.flush()
    except OSError as error:
        outputs.say(f"cannot print the patch: {error.strerror}")
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())  # else Python tries again at exit, and changes the status
        return False
    return True


def _show_output(trial: Trial, outputs: Outputs) -> None:
    is_reported = any(finding.severity == "error" and finding.kind == "other" for finding in trial.report.findings)
    why = "for a reason that `fix` has no edit for" if is_reported else "and no finding explains it"
    outputs.say(f"the program exits with status {trial.status}, {why}. Its output ends:")
    lines = trial.output.expandtabs().splitlines()[-SHOWN_OUTPUT_LINES:]
    outputs.show([*([("  | ", "dim"), (line, "")] for line in lines), []])


def _closing(result: Result, options: Options, start: str) -> str:
    faults = [finding for finding in result.report.findings if finding.severity != "note"]
    fixed = sum(finding.fixed for finding in faults)
    sentences = []
    if result.patch.files:
        which = counted(fixed, "fault") if fixed == len(faults) else f"{fixed} of the {len(faults)} faults"
        if options.write:
            sentences.append(f"Fixed {which} in {counted(len(result.patch.files), 'file')}.")
        else:
            sentences.append(f"The patch fixes {which}; add --write to apply it.")
            if folder := writing.folder_to_apply_in(result.patch, start):
                sentences.append(f"Its paths begin in {folder}.")
    else:
        extent = " in what ran" * (result.report.outcome == "stopped")
        sentences.append("No patch." if faults or not result.before.is_clean else f"Nothing to fix{extent}.")
    if faults and made_up.has(result.report, made_up.VALUES) and not options.unsafe:
        sentences.append("A dry run has no real values to compare, so it edits only at the point of use.")
    if seconds := result.before.timeout:
        sentences.append(f"The program did not finish within {seconds:.0f} s; --max-steps may shorten it.")
    held_back = sum(not fault.fixed and any(not fix.safe for fix in fault.fixes) for fault in faults)
    if held_back and not options.unsafe:
        sentences.append(f"--unsafe would try {held_back} more.")
    if result.reached_cap:
        sentences.append(f"Stopped at the limit of {MAX_RUNS} runs; apply the patch and run again for the rest.")
    return " ".join(sentences)
