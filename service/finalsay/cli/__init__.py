"""The command line.

Every command module is imported at start-up, so each must import anything slow with `lazy import`.
Typer evaluates a command's annotations at start-up, so they must not name a lazy import.
"""

import atexit
import gc
import os
import signal
import sys
from typing import Annotated
lazy from importlib.metadata import version

import typer

from finalsay.cli.commands import (
    access_log,
    acknowledge,
    apply,
    arms,
    audit,
    backup,
    check,
    checkpoint,
    counselors,
    demo,
    erase,
    export,
    import_,
    init,
    keys,
    migrate,
    models,
    outcomes,
    plan,
    programs,
    purge,
    replay,
    report,
    restore,
    retrain,
    rows,
    serve,
    show,
    simulate,
    surveys,
    tradeoff,
    train,
    verify,
    webhooks,
)
from finalsay.cli.output import print_line, sanitize_text
from finalsay.errors import FinalsayError
from finalsay.gc_thresholds import GcThreshold, set_gc_threshold

app = typer.Typer(
    help="A model advises, a person has the final say, and the two are audited together.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(requested: bool) -> None:
    if requested:
        print_line(f"finalsay {version('finalsay')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the release.")
    ] = False,
) -> None:
    """Declare the options that precede a command. Their callbacks do the work."""


app.command("demo")(demo.run_demo)
app.command("init")(init.init_program)
app.command("apply")(apply.apply_program_file)
app.command("show")(show.show_program_file)
app.command("programs")(programs.list_all_programs)
app.command("train")(train.train_from_table)
app.add_typer(models.app, name="models")
app.add_typer(keys.app, name="keys")
app.command("plan")(plan.plan_pilot)
app.add_typer(arms.app, name="arms")
app.add_typer(webhooks.app, name="webhooks")
app.command("serve")(serve.run_server)
app.command("import")(import_.run_import)
app.command("outcomes")(outcomes.import_outcome_file)
app.add_typer(counselors.app, name="counselors")
app.add_typer(surveys.app, name="surveys")
app.command("audit", context_settings=audit.PASS_THROUGH, add_help_option=False)(
    audit.run_audit_command
)
app.command("export")(export.export_training_data)
app.command("retrain")(retrain.retrain_active_model)
app.command("replay")(replay.replay_logged_scores)
app.command("report")(report.write_html_report)
app.command("check")(check.check_monitors)
app.command("acknowledge")(acknowledge.acknowledge_alert)
app.command("rows")(rows.export_audit_rows)
app.command("access-log")(access_log.print_access_log)
app.command("verify")(verify.verify_stored_data)
app.command("checkpoint")(checkpoint.write_checkpoint)
app.command("erase")(erase.erase_case_data)
app.command("purge")(purge.purge_expired_data)
app.command("backup")(backup.back_up_database)
app.command("restore")(restore.restore_database)
app.command("migrate")(migrate.migrate_schema)
app.command("simulate")(simulate.simulate_overrides)
app.command("tradeoff")(tradeoff.print_tradeoff)


def main() -> None:
    """Configure the process and run the command, printing expected errors without a traceback."""
    set_gc_threshold(GcThreshold.BATCH)
    # Skip the final garbage collection over all imported modules.
    atexit.register(gc.freeze)
    # Shorten the busy-wait of idle OpenBLAS threads, which takes a core from other work.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    # Unwind the stack on these signals, so that temporary copies of personal data are deleted.
    for signum in signal.Signals:
        if signum.name in ("SIGTERM", "SIGHUP") and signal.getsignal(signum) == signal.SIG_DFL:
            signal.signal(signum, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except FinalsayError as error:
        sys.exit(sanitize_text(f"Error: {error}"))
    except UnicodeEncodeError as error:
        sys.exit(f"Error: {error.object[:200]!a} is not {error.encoding} text.")
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        sys.exit(sanitize_text(f"Error: {prefix}{error.strerror or error}"))
