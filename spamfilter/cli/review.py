"""`spamfilter review`: label uncertain mail, one key for each sender or list."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import sys
import termios
import textwrap
import tty
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

from spamfilter.admin import review
from spamfilter.admin.accounts import select_mailboxes
from spamfilter.admin.review import LIST_BY_LABEL, Candidate, Decision, ReviewResult
from spamfilter.cli.inputs import Inputs
from spamfilter.cli.options import model_option, user_option
from spamfilter.cli.output import (
    Row,
    build_verdict_row,
    format_count,
    print_status,
    print_warning,
    write_rows,
)
from spamfilter.engine import FilterEngine
from spamfilter.mailboxes.addresses import split_address
from spamfilter.support.text import sanitize_text, truncate_text
from spamfilter.tokens.tokenizer import is_word
from spamfilter.verdict import Label

FIELDS = (
    "source", "position", "verdict", "probability", "score", "from", "subject", "reason", "why",
    "group",
)  # fmt: skip
TABLE_COLUMNS = ("why", "count", "score", "from", "subject", "message")
MAX_PREVIEW_LINES, MAX_TOKENS, MAX_SUBJECTS = 4, 6, 5
_ACTIONS = {
    "s": "[s] spam",
    "h": "[h] ham",
    "a": "[a] allow",
    "x": "[x] block",
    "e": "[e] each",
    " ": "[space] skip",
    "b": "[b] back",
    "q": "[q] quit",
}
_LABELS_BY_KEY: dict[str, Label] = {"s": "spam", "x": "spam", "h": "ham", "a": "ham"}
# Enter, the arrow keys and Backspace.
_KEY_ALIASES = {"\r": " ", "\n": " ", "\x1b[C": " ", "\x1b[D": "b", "\x7f": "b", "\b": "b"}

type Group = Sequence[Candidate]


@click.command(short_help="Look through unsure and mislabelled mail, and label it.")
@click.argument("mailbox", required=False)
@click.option(
    "--newest",
    "newest_count",
    type=click.IntRange(1),
    metavar="N",
    default=review.NEWEST_COUNT,
    help=f"How many of each folder's newest messages to classify ({review.NEWEST_COUNT}).",
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "jsonl", "csv"], case_sensitive=False),
    help="Only list the messages, in this format.",
)
@user_option
@model_option
def command(
    mailbox: str | None,
    newest_count: int,
    output_format: str | None,
    user: str | None,
    model: str | None,
) -> None:
    """Show unsure mail, mail that looks mislabelled, and the least certain in Junk.

    One key labels all the listed mail of a sender or list, or allows or blocks it. When you finish
    or quit, that mail is trained on, and moved to Junk or the inbox; `spamfilter undo` reverses it.
    Without MAILBOX, those that you scan are reviewed. Mail in an archive is not moved.

    \b
    Examples:
      spamfilter review
      spamfilter review ~/Maildir --format csv
    """
    inputs, errors = Inputs(), []
    with FilterEngine(model, user=user) as spam_filter:
        mailboxes = [m for m in select_mailboxes(spam_filter, mailbox) if "{user}" not in m.path]
        if not mailboxes:
            raise click.UsageError("a pattern cannot be reviewed: name one mailbox, and its --user")
        groups = review.group_candidates(
            candidate
            for settings in mailboxes
            for candidate in review.find_candidates(
                spam_filter, settings, newest_count, lambda s: any(inputs.drop_skipped([s]))
            )
        )
        if output_format in ("jsonl", "csv"):
            write_rows((row for g in groups for row in _build_rows(g)), FIELDS, output_format)
        elif output_format or not (sys.stdin.isatty() and sys.stdout.isatty()):
            write_rows(map(_build_table_row, groups), TABLE_COLUMNS, "table")
        elif groups:
            result = review.apply_decisions(spam_filter, _Session(spam_filter, groups).run())
            _print_result(result, spam_filter.user)
            errors = result.errors
    inputs.finish()
    if not groups:
        print_status("Nothing to review.")
    sys.exit(1 if errors else 0)


def _build_rows(group: Group) -> Iterator[Row]:
    pattern = review.get_pattern(group)
    for candidate in group:
        source, position = split_address(candidate.address)
        row = build_verdict_row(source, position or 1, candidate.verdict)
        yield row | {"why": candidate.why, "group": pattern}


def _build_table_row(group: Group) -> Row:
    """The row shows the group's first message. Its score, unlike a probability, never saturates."""
    first, pattern = group[0], review.get_pattern(group)
    return {
        "why": first.why,
        "count": len(group),
        "score": f"{first.verdict.score:5.1f}",
        "from": truncate_text(pattern if pattern.startswith("<") else first.verdict.sender, 28),
        "subject": truncate_text(_format_subject(first), 40),
        "message": first.address,
    }


class _Step(NamedTuple):
    """A position in a session, and the decision made there."""

    groups: list[Group]
    position: int
    decision: Decision | None


class _Session:
    """Collects decisions and changes nothing, so going back only drops the last one."""

    def __init__(self, spam_filter: FilterEngine, groups: Sequence[Group]) -> None:
        self._filter, self._groups = spam_filter, list(groups)
        self._steps: list[_Step] = []
        self._pending_keys: list[str] = []

    def run(self) -> list[Decision]:
        """Return the decisions so far, even after Ctrl-C or the loss of the terminal."""
        signal.signal(signal.SIGHUP, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt, EOFError, OSError, termios.error):
            # For the whole session, so that a key pressed between two prompts is not lost.
            attributes = tty.setcbreak(sys.stdin)
            try:
                self._prompt_for_decisions()
            finally:
                termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, attributes)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        return [step.decision for step in self._steps if step.decision]

    def _prompt_for_decisions(self) -> None:
        groups, position = self._groups, 0
        while position < len(groups):
            group, pattern = groups[position], review.get_pattern(groups[position])
            _print_group(self._filter, group, f"{position + 1} of {len(groups)}")
            keys = "sh" + "ax" * bool(pattern) + "e" * (len(group) > 1) + " "
            keys += "b" * bool(self._steps) + "q"
            key = self._prompt_for_key(" ".join(_ACTIONS[key] for key in keys), keys)
            if key == "q":
                return
            if key == "b":
                groups, position, _ = self._steps.pop()
            elif key == "e":
                self._steps.append(_Step(groups, position, None))
                groups = [*groups[:position], *([c] for c in group), *groups[position + 1 :]]
            elif key != "x" or self._confirm_block(group, pattern):
                decision = None
                if label := _LABELS_BY_KEY.get(key):
                    decision = Decision(group, label, pattern if key in "ax" else "")
                self._steps.append(_Step(groups, position, decision))
                position += 1
                _print_decision(decision)

    def _confirm_block(self, group: Group, pattern: str) -> bool:
        """Spam often forges a known sender, whose real mail a block would send to Junk too."""
        if not (ham_count := review.count_other_ham(self._filter, group)):
            return True
        question = f"You have kept {format_count(ham_count, 'other message')} from {pattern}."
        return self._prompt_for_key(f"{question} Block it? [y/N]", "yn ") == "y"

    def _prompt_for_key(self, prompt: str, keys: str) -> str:
        click.echo(f"{sanitize_text(prompt)} ", nl=False)
        while True:
            if not self._pending_keys:
                typed = os.read(sys.stdin.fileno(), 256).decode("ascii", "replace")
                if typed in ("", "\x04"):
                    raise EOFError
                self._pending_keys = re.findall(r"(?s)\x1b[\[O][\d;]*.|.", typed)
            typed = self._pending_keys.pop(0)
            if (key := _KEY_ALIASES.get(typed, typed.lower())) in set(keys):
                click.echo()
                return key


def _print_group(spam_filter: FilterEngine, group: Group, position: str) -> None:
    width = min(shutil.get_terminal_size().columns, 100) - 1
    first, pattern = group[0], review.get_pattern(group)
    verdict = first.verdict
    folder = f", in {_get_folder_name(first.stored.folder)}" if first.stored else ""
    probability = f"{verdict.probability:.1%}" if verdict.probability < 0.999 else "over 99.9%"
    heading = f"{position}: {first.why}{'' if first.why == review.IN_JUNK else folder}"
    click.echo()
    click.secho(sanitize_text(f"{heading} (probability of spam {probability})"), bold=True)
    lines = [f"From:    {verdict.sender}", f"Subject: {_format_subject(first)}"]
    preview = sanitize_text(review.extract_preview(first))
    wrapped = textwrap.wrap(preview, width - 4, max_lines=MAX_PREVIEW_LINES, placeholder=" …")
    lines += [f"  | {line}" for line in wrapped]
    if verdict.reason:
        lines += textwrap.wrap(f"Rule: {verdict.reason}", width)
    evidence = spam_filter.explain(first.raw).evidence
    for label, sign in (("spam", 1), ("ham", -1)):
        tokens = [item.token for item in evidence if item.contribution * sign > 0]
        # Other header tokens mean nothing to a person.
        readable = [t for t in tokens if is_word(t) or t.startswith(("from:", "link:", "auth:"))]
        if text := ", ".join(truncate_text(token, 28) for token in readable[:MAX_TOKENS]):
            lines.append(f"Like {label + ':':5} {text}")
    if len(group) > 1:
        lines.append(f"Your key also applies to {len(group) - 1:,} more from {pattern or 'there'}:")
        lines += [f"  - {_format_subject(other)}" for other in group[1 : MAX_SUBJECTS + 1]]
        lines += ["  - …"] * (len(group) > MAX_SUBJECTS + 1)
    for line in lines:
        click.echo(truncate_text(sanitize_text(line), width))


def _print_decision(decision: Decision | None) -> None:
    if decision:
        text = f"Marked {format_count(len(decision.candidates), 'message')} as {decision.label}"
        if decision.pattern:
            text += f", and will {LIST_BY_LABEL[decision.label]} {decision.pattern}"
        click.secho(sanitize_text(f"{text}."), fg="green")


def _print_result(result: ReviewResult, user: str) -> None:
    counts, option = result.label_counts, f" --user {user}" if user else ""
    total = format_count(counts.total(), "message")
    lines = ["", f"Labelled {total}: {counts['spam']:,} spam and {counts['ham']:,} ham."]
    for path, count in result.move_counts.items():
        lines.append(f"{format_count(count, 'message')} moved to {_get_folder_name(path)}.")
    if counts:
        lines.append(f"To reverse that: spamfilter undo{option}")
    for _, label, pattern in result.listed:
        name = LIST_BY_LABEL[label]
        command = f"spamfilter {name}{option} --remove {shlex.quote(pattern)}"
        lines += [f"Added {pattern} to the {name} list.", f"To reverse that: {command}"]
    click.echo("\n".join(map(sanitize_text, lines)))
    for error in result.errors:
        print_warning(error)


def _format_subject(candidate: Candidate) -> str:
    return " ".join(candidate.verdict.subject.split())


def _get_folder_name(path: str) -> str:
    return os.path.basename(path).removeprefix(".") if os.path.isabs(path) else path
