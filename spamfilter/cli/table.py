"""`spamfilter table`: the textbook learners on CSV files."""

from collections.abc import Callable, Iterable
from typing import Any
lazy import dataclasses

import click

from spamfilter.cli.output import (
    Row,
    format_count,
    format_option,
    print_status,
    sanitize_text,
    write_rows,
)
lazy from spamfilter.learners.learner import Prediction
lazy from spamfilter.learners.network import Network
lazy from spamfilter.learners.network_learning import STRUCTURES
lazy from spamfilter.learners.registry import LEARNERS
lazy from spamfilter.tables.data import Data
lazy from spamfilter.tables.evaluation import TableReport, cross_validate, evaluate_holdout
lazy from spamfilter.tables.multinomial import Multinomial
lazy from spamfilter.tables.network_files import read_network
lazy from spamfilter.tables.training import TrainingTable

type Command = Callable[..., None]


def _combine_options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(function: Command) -> Command:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def read_structure(ctx: click.Context, param: click.Parameter, value: str) -> Network | str:
    return value.lower() if value.lower() in STRUCTURES else read_network(value)


def structure_option(default: str) -> Callable[[Command], Command]:
    return click.option(
        "--structure",
        metavar="tan|bic|FILE",
        default=default,
        show_default=True,
        callback=read_structure,
        help="The network's edges: tree-augmented Naive Bayes, hill climbing on BIC, or a file's.",
    )


encoding_option = click.option(
    "--encoding", metavar="NAME", help="Of the CSV files, such as cp1251. Otherwise it is detected."
)
table_options = _combine_options(
    click.option("--class", "class_name", metavar="COLUMN", help="The class, if not the last."),
    click.option("--ignore", metavar="COLUMN", multiple=True, help="Exclude this column."),
    click.option(
        "--keep", metavar="COLUMN", multiple=True, help="Use it even if it looks like an ID."
    ),
    click.option(
        "--categorical", metavar="COLUMN", multiple=True, help="Treat its numbers as categories."
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"], case_sensitive=False),
        callback=lambda ctx, param, value: {"point": ".", "comma": ","}.get(value),
        help="The decimal separator, for ambiguous numbers such as 1,234.",
    ),
    encoding_option,
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether the first row names the columns. Otherwise it is detected.",
    ),
    click.option(
        "--missing",
        metavar="WORD",
        multiple=True,
        help="A missing-value marker, instead of NA, N/A, NaN and null.",
    ),
    click.option("--case-sensitive", is_flag=True, help="Keep values such as AA and aa apart."),
    click.option(
        "--smoothing",
        metavar="A",
        default=1.0,
        show_default=True,
        help="Add this to each count; 0 for none. Brute force is never smoothed.",
    ),
    click.option("--bins", metavar="N", default=10, show_default=True, help="Bins for numbers."),
)
text_options = _combine_options(
    click.option(
        "--text", "texts", metavar="COLUMN", multiple=True, help="The text, if not the longest."
    ),
    click.option("--lemmas/--no-lemmas", default=True, help="Reduce words to base forms [on]."),
    click.option("--stop-list", metavar="LIST", help="Words to ignore, as for train [nltk]."),
    click.option("--language", metavar="NAME", help="Of the lemmas and stop-list [english]."),
)


def _learner_option(*names: str) -> Callable[[Command], Command]:
    choices = click.Choice(names, case_sensitive=False)
    return click.option("--learner", type=choices, default="naive-bayes", show_default=True)


learner_options = _combine_options(
    _learner_option("naive-bayes", "brute-force", "knn", "network", "multinomial"),
    table_options,
    text_options,
    click.option("-k", metavar="N", default=5, show_default=True, help="Neighbours that vote."),
    click.option("--scale/--no-scale", default=True, help="Divide numbers by their range [on]."),
    click.option("--weighted", is_flag=True, help="Weight each vote by 1/distance."),
    structure_option("tan"),
    format_option,
)


def open_table(path: str, options: dict[str, Any]) -> TrainingTable:
    names = ("class_name", "ignore", "keep", "categorical", "case_sensitive", "decimal")
    settings = {name: options[name] for name in (*names, "encoding", "header", "missing")}
    if options.get("learner") == "multinomial":
        settings["texts"] = options["texts"]
    elif options.get("texts"):
        raise click.UsageError("--text needs --learner multinomial")
    return TrainingTable(path, structure=options.get("structure"), **settings)


def print_warnings(table: TrainingTable, *others: Data, class_was_inferred: bool) -> None:
    """Print the warnings. Call this after training, so that an error is the only output."""
    if class_was_inferred:
        table.data.add_warning(f"the class is {table.class_name} (--class names another)")
    for text in dict.fromkeys(text for data in (table.data, *others) for text in data.warnings):
        print_status(text)


def _create_learner(options: dict[str, Any]) -> Any:
    name = options["learner"]
    learner_class: Any = Multinomial if name == "multinomial" else LEARNERS[name]
    fields = dataclasses.fields(learner_class)
    return learner_class(**{field.name: options[field.name] for field in fields})


@click.group(short_help="Use the textbook learners on CSV files.")
def command() -> None:
    """Naive Bayes, brute-force Bayes, neighbours, networks and texts on CSV files.

    \b
    Examples:
      spamfilter table classify train.csv query.csv
      spamfilter table evaluate train.csv --learner knn -k 3
      spamfilter table show train.csv
    """


@command.command()
@click.argument("train")
@click.argument("query")
@click.option("--explain", is_flag=True, help="Show the product, or the neighbours.")
@learner_options
def classify(train: str, query: str, explain: bool, output_format: str, **options: Any) -> None:
    """Learn from TRAIN, and give a class to each row of QUERY.

    The first row of each file names its columns, and - is standard input. A tie, or no answer,
    leaves the class empty and says why.

    \b
    Examples:
      spamfilter table classify train.csv query.csv --smoothing 0 --explain
      spamfilter table classify train.csv query.csv --learner knn -k 3
      spamfilter table classify texts.csv new.csv --learner multinomial
    """
    if explain and output_format == "csv":
        raise click.UsageError("--explain needs --format table or jsonl")
    table = open_table(train, options)
    query_data = table.open_related_file(query)
    rows = table.extract_rows(query_data)
    learner = table.fit(_create_learner(options))
    print_warnings(table, query_data, class_was_inferred=not options["class_name"])
    results: Iterable[dict[str, Any]] = map(
        _build_result, range(1, len(rows) + 1), learner.stream(rows), strict=True
    )
    if explain:
        explanations = map(learner.explain, rows)
        pairs = zip(results, explanations, strict=True)
        results = (result | {"explanation": explanation} for result, explanation in pairs)
    if output_format == "jsonl":
        write_rows(results, (), output_format)
    elif explain:
        for result in results:
            _write_explanation(result)
    else:
        columns = ["row", "class", *(f"P({name})" for name in learner.target.values), "note"]
        write_rows(map(_add_probability_columns, results), columns, output_format)


def _build_result(number: int, prediction: Prediction) -> dict[str, Any]:
    label, probabilities, reason = prediction
    return {"row": number, "class": label, "probabilities": probabilities, "note": reason}


def _add_probability_columns(result: Row) -> Row:
    return {**result, **{f"P({name})": p for name, p in result["probabilities"].items()}}


def _write_explanation(result: Row) -> None:
    outcome = "; ".join(filter(None, (result["class"], result["note"])))
    click.echo("\n" * (result["row"] > 1) + sanitize_text(f"row {result['row']}: {outcome}"))
    explanation = result["explanation"]
    if "factor" in explanation[0]:
        write_factors([*explanation, {**result, "factor": "probability"}], "table")
    else:
        write_rows(explanation, list(explanation[0]), "table")


def write_factors(factors: Iterable[Row], output_format: str) -> None:
    rows = list(factors)
    columns = ["", *rows[0]["probabilities"]]
    if output_format != "jsonl":
        # A product is often too small for a fixed number of decimal places.
        format_number = "{:.4g}".format if output_format == "table" else float
        rows = [
            {"": row["factor"]}
            | {
                name: p if p is None else format_number(p)
                for name, p in row["probabilities"].items()
            }
            for row in rows
        ]
    write_rows(rows, columns, output_format)


@command.command()
@click.argument("train")
@click.option("--test", metavar="FILE", help="Test on this file, instead of cross-validation.")
@click.option("--folds", metavar="N", default=10, show_default=True, help="Cross-validation folds.")
@learner_options
def evaluate(train: str, test: str | None, folds: int, output_format: str, **options: Any) -> None:
    """Measure a learner on held-out rows.

    \b
    Examples:
      spamfilter table evaluate train.csv --learner knn --folds 5
      spamfilter table evaluate train.csv --test test.csv
    """

    table, learner = open_table(train, options), _create_learner(options)
    tests = [table.open_related_file(test)] if test else []
    report = (
        evaluate_holdout(table, learner, *tests) if test else cross_validate(table, learner, folds)
    )
    print_warnings(table, *tests, class_was_inferred=not options["class_name"])
    if output_format == "jsonl":
        write_rows([_serialize_report(report, table.class_name)], (), output_format)
        return
    rows = [
        {"class": metrics.label}
        | {f"as {name}": count for name, count in metrics.answers.items()}
        | {
            "no answer": metrics.unanswered,
            "precision": metrics.precision,
            "recall": metrics.recall,
        }
        for metrics in report.classes
    ]
    write_rows(rows, list(rows[0]), output_format)
    summary = (
        f"Accuracy {report.accuracy:.1%}: {report.correct:,} of {format_count(report.rows, 'row')}"
    )
    baseline = f"Baseline {report.baseline:.1%}: always {report.majority}, the majority class"
    for line in summary, sanitize_text(baseline):
        (click.echo if output_format == "table" else print_status)(line)


def _serialize_report(report: TableReport, class_column: str) -> Row:
    classes = [
        {
            "label": metrics.label,
            "rows": metrics.rows,
            "answers": metrics.answers,
            "unanswered": metrics.unanswered,
            "precision": metrics.precision,
            "recall": metrics.recall,
        }
        for metrics in report.classes
    ]
    return {
        "accuracy": report.accuracy,
        "rows": report.rows,
        "correct": report.correct,
        "classes": classes,
        "majority": report.majority,
        "baseline": report.baseline,
        "class_column": class_column,
    }


@command.command()
@click.argument("train")
@_learner_option("naive-bayes", "multinomial")
@table_options
@text_options
@click.option(
    "--top",
    metavar="N",
    type=click.IntRange(0),
    default=10,
    show_default=True,
    help="Words to show for each class; 0 for all.",
)
@format_option
def show(train: str, top: int, output_format: str, **options: Any) -> None:
    """Print the prior and conditional probabilities of Naive Bayes.

    \b
    Examples:
      spamfilter table show train.csv --smoothing 0
      spamfilter table show texts.csv --learner multinomial --top 20
    """
    table, learner = open_table(train, options), _create_learner(options)
    table.fit(learner)
    print_warnings(table, class_was_inferred=not options["class_name"])
    is_text_learner = options["learner"] == "multinomial"
    write_factors(
        learner.get_top_words(top) if is_text_learner else learner.get_probability_table(),
        output_format,
    )
