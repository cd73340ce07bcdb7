"""`spamfilter doctor`: check the installation."""

import shutil
import sys
import textwrap

import click

from spamfilter.admin.doctor import Finding, run_checks
from spamfilter.cli.options import model_option
from spamfilter.cli.output import Row, format_option, write_rows
from spamfilter.support.text import sanitize_text

FIELDS = ("status", "check", "detail", "advice")
INDENT = " " * 21


@click.command(short_help="Check the installation, and say how to fix it.")
@click.option(
    "--as",
    "run_as",
    metavar="ACCOUNT",
    help="Check access as the account that runs the filter. Default: the files' owner.",
)
@click.option("--user", metavar="NAME", help="Check only this user's personal model, not all.")
@model_option
@format_option
def command(run_as: str | None, user: str | None, model: str | None, output_format: str) -> None:
    """Check the config file, the parser, the models, the mailboxes and the last scans.

    Exits 1 if it finds a problem. Changes no mail and no training.

    \b
    Example:
      spamfilter doctor
    """
    findings = []
    for finding in run_checks(model, user, run_as):
        findings.append(finding)
        if output_format == "table":
            _print_finding(finding)
    if output_format != "table":
        write_rows(map(_build_row, findings), FIELDS, output_format)
    sys.exit(any(finding.status == "problem" for finding in findings))


def _build_row(finding: Finding) -> Row:
    values = finding.status, finding.check, finding.detail, finding.advice
    return dict(zip(FIELDS, values, strict=True))


def _print_finding(finding: Finding) -> None:
    # Paths are not broken, so that they can be copied.
    wrapper = textwrap.TextWrapper(
        shutil.get_terminal_size().columns,
        f"{finding.status:8}{finding.check:13}",
        INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
    click.echo(wrapper.fill(sanitize_text(finding.detail)))
    if finding.advice:
        wrapper.initial_indent = INDENT
        click.echo(wrapper.fill(sanitize_text(finding.advice)))
