"""`spamfilter network`: query, learn and draw belief networks."""

import functools
from collections.abc import Callable
from typing import Any

import click

from spamfilter.cli.output import format_option, print_status, sanitize_text, write_rows
from spamfilter.cli.table import (
    encoding_option,
    open_table,
    print_warnings,
    structure_option,
    table_options,
    write_factors,
)
lazy from spamfilter.learners.network import Network
lazy from spamfilter.tables.bif import to_bif
lazy from spamfilter.tables.network_files import read_network, to_dot, to_toml


def network_argument(command: Callable[..., None]) -> Callable[..., None]:
    """Add NETWORK and --encoding, and pass the parsed network to `command`."""

    @click.argument("paths", metavar="NETWORK...", nargs=-1, required=True)
    @encoding_option
    @functools.wraps(command)
    def read_network_and_invoke(
        paths: tuple[str, ...], encoding: str | None, **options: Any
    ) -> None:

        command(read_network(*paths, encoding=encoding, on_warning=print_status), **options)

    return read_network_and_invoke


file_format_option = click.option(
    "--format",
    "file_format",
    type=click.Choice(["toml", "bif"], case_sensitive=False),
    default="toml",
    show_default=True,
    help="How to write the network.",
)


def _write_network(network: Network, file_format: str) -> None:
    click.echo(
        to_bif(network, print_status) if file_format == "bif" else to_toml(network), nl=False
    )


@click.group()
def command() -> None:
    """Query, learn and draw belief networks.

    A NETWORK is a TOML or BIF file, or a CSV file for each node, whose columns are the node's
    parents, the node and "probability".

    \b
    Examples:
      spamfilter network query flu.toml flu --given fever=yes
      spamfilter network learn patients.csv > learned.toml
    """


@command.command()
@network_argument
@click.argument("node")
@click.option("--given", metavar="NODE=VALUE", multiple=True, help="Evidence. May be repeated.")
@click.option("--explain", is_flag=True, help="Show the product behind the answer.")
@format_option
def query(
    network: Network, node: str, given: tuple[str, ...], explain: bool, output_format: str
) -> None:
    """Print the exact probability of each value of NODE.

    \b
    Example:
      spamfilter network query flu.toml flu --given fever=yes --given headache=no
    """
    evidence: dict[str, str] = {}
    for assignment in given:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise click.UsageError(f"--given takes NODE=VALUE, not {assignment!r}")
        if evidence.setdefault(network.resolve_name(name), value) != value:
            raise click.UsageError(f"--given has two values for {name!r}")
    node = network.resolve_name(node)
    probabilities = network.query(node, evidence)
    if explain:
        factors = [
            *network.compute_factors(node, evidence),
            ("probability", [*probabilities.values()]),
        ]
        factor_rows = (
            {"factor": name, "probabilities": dict(zip(probabilities, by_value, strict=True))}
            for name, by_value in factors
        )
        write_factors(factor_rows, output_format)
        return
    joint = network.compute_joint(node, evidence)
    rows = [
        {"node": node, "value": value, "probability": probability, "joint": joint[value]}
        for value, probability in probabilities.items()
    ]
    write_rows(rows, list(rows[0]), output_format)


@command.command()
@network_argument
@click.argument("first")
@click.argument("second")
@click.option("--given", metavar="NODE", multiple=True, help="An observed node. May be repeated.")
@format_option
def independent(
    network: Network, first: str, second: str, given: tuple[str, ...], output_format: str
) -> None:
    """Test whether two nodes are d-separated.

    \b
    Example:
      spamfilter network independent flu.toml fever headache --given flu
    """
    first, second = network.resolve_name(first), network.resolve_name(second)
    observed = [network.resolve_name(assignment.partition("=")[0]) for assignment in given]
    is_independent = network.independent(first, second, observed)
    if output_format == "table":
        condition = f" given {', '.join(observed)}" if observed else ""
        negation = "" if is_independent else "not "
        click.echo(sanitize_text(f"{first} is {negation}independent of {second}{condition}"))
    else:
        row = {
            "first": first,
            "second": second,
            "given": ", ".join(observed),
            "independent": is_independent,
        }
        write_rows([row], list(row), output_format)


@command.command()
@click.argument("data")
@structure_option("bic")
@table_options
@file_format_option
def learn(data: str, file_format: str, **options: Any) -> None:
    """Learn a network from a CSV file, and print it as TOML or BIF.

    With a file as the structure, only the tables that it lacks are learned. Hidden nodes and
    missing values are learned by expectation-maximisation.

    \b
    Examples:
      spamfilter network learn patients.csv > learned.toml
      spamfilter network learn patients.csv --structure links.toml > learned.toml
    """
    table = open_table(data, options)
    network = table.fit_network(options["structure"], options["smoothing"], options["bins"])
    print_warnings(
        table, class_was_inferred=options["structure"] == "tan" and not options["class_name"]
    )
    _write_network(network, file_format)


@command.command()
@network_argument
@file_format_option
def show(network: Network, file_format: str) -> None:
    """Check a network, and print its edges and tables as TOML or BIF.

    \b
    Examples:
      spamfilter network show flu_*.csv
      spamfilter network show flu.toml --format bif > flu.bif
    """
    _write_network(network, file_format)


@command.command()
@network_argument
def dot(network: Network) -> None:
    """Print the graph for Graphviz.

    \b
    Example:
      spamfilter network dot flu.toml | dot -Tsvg > flu.svg
    """

    click.echo(to_dot(network), nl=False)
