"""The `miscast` command."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from miscast.runtime.trial.starting import Launch


def main(arguments: list[str] | None = None, launch: "Launch | None" = None) -> int:
    """Takes over the process. `launch` replaces the way in which `fix` starts its trials."""
    if not sys.flags.safe_path:
        del sys.path[0]  # before any import, since it may be the user's folder

    from miscast.cli import statuses
    from miscast.cli.options import ReadOptions, parse
    from miscast.cli.outputs import Outputs
    from miscast.runtime.launch import main_module
    from miscast.runtime.program import UsageError
    from miscast.runtime.session import process
    from miscast.runtime.session.suppression import check_comments

    process.leave()
    try:
        options = parse(sys.argv[1:] if arguments is None else arguments)
        if isinstance(options, ReadOptions):
            if options.command == "inspect":
                from miscast.cli.inspect import inspect

                return inspect(options, Outputs(options))
            from miscast.cli.explain import explain

            return explain(options, Outputs(options))
        main_module.check(options.program)
        check_comments(options.program)
        outputs = Outputs(options)
        if options.notice:
            outputs.say(options.notice)
        if options.is_trial:
            from miscast.runtime.trial import check_platform

            check_platform()
        if options.command == "fix":
            from miscast.cli.fix import fix

            return fix(options, outputs, launch)
        from miscast.cli.run import run

        return run(options, outputs)
    except UsageError as error:
        print(f"miscast: error: {error}", file=sys.stderr)
        return statuses.USAGE
    except Exception as error:
        sys.__excepthook__(type(error), error, error.__traceback__)
        print("miscast: internal error: this is a fault in miscast, not in the program", file=sys.stderr)
        return statuses.INTERNAL
