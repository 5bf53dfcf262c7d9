"""`steelyard bank`: list, read, search and run the ready-made metrics."""

import textwrap
from collections.abc import Mapping
from contextlib import nullcontext
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import click

from steelyard.cli.data_options import data_options_for_scoring
from steelyard.cli.output import emit, json_option, with_flags
from steelyard.core.wording import paragraphs, prefixed, table

if TYPE_CHECKING:
    from steelyard.core.reading import ReadOptions
    from steelyard.metric_bank.card import MetricCard

_BLOCK = 1000  # rows scored at a time; the first block chooses the metrics and freezes their corpus statistics
_WIDTH = 100


@click.group()
def bank() -> None:
    """List, search and run the ready-made metrics."""


@bank.command("list")
@json_option
def list_metrics(as_json: bool) -> None:
    """List every metric, what it needs, and whether this machine can run it."""
    from steelyard.metric_bank import registry

    found = [_facts(card) for card in registry.cards()]
    lines = [(item["name"], ", ".join(item["needs"]), _model(item), _weights(item), _status(item)) for item in found]
    text = table([("Metric", "Needs", "Download", "Tested with", "Here"), *lines])
    emit({"metrics": found}, f"{text}\n\n`steelyard bank show NAME` prints a metric's card.", as_json)


@bank.command()
@click.argument("name")
@json_option
def show(name: str, as_json: bool) -> None:
    """Print the card of the metric NAME."""
    from steelyard.metric_bank import registry

    card = registry.find_card(name)
    item = _facts(card)
    low, high = (f"{end:g}" if end is not None else sign for end, sign in zip(card.range, ("-∞", "∞"), strict=True))
    facts = {
        "Range": f"{low} to {high}",
        "Better": "depends on the task" if card.direction == "neither" else card.direction,
        "Needs": ", ".join(("output", *card.needs)),
        "Model": f"{card.model} ({_model(item)})" if card.model else "none",
        "Source": card.source,
        "Checked against": card.verified,
        "Tested with": _weights(item),
        "Here": _status(item),
    }
    prose = "\n\n".join(textwrap.fill(line, _WIDTH) for line in card.text().splitlines())
    emit({"metrics": [item]}, f"{prose}\n\n{table([pair for pair in facts.items() if pair[1]])}", as_json)


@bank.command()
@click.argument("text", nargs=-1, required=True)
@click.option("--top", type=click.IntRange(min=1), default=10, show_default=True, help="How many metrics to list.")
@json_option
def search(text: tuple[str, ...], top: int, as_json: bool) -> None:
    """Find the metrics that suit a task, best first. TEXT describes the task."""
    from steelyard.metric_bank import registry, retrieval

    ranked = retrieval.rank(" ".join(text), registry.cards())[:top]
    found = [_facts(card) | {"relevance": relevance} for card, relevance in ranked]
    lines = [(f"{relevance:.3f}", card.name, card.description) for card, relevance in ranked]
    emit({"metrics": found}, table(lines), as_json)


@bank.command()
@click.argument("data")
@click.option("--metric", "names", multiple=True, metavar="NAME[@CHECKPOINT]", help="Run only this. Repeatable.")
@click.option("--models", is_flag=True, help="Also run the metrics that need a local model.")
@click.option("--download-budget", type=click.IntRange(min=0), metavar="MB", help="What --models may download in all.")
@click.option("--out", metavar="FILE", help="Write each row's values to a .jsonl, .csv, .tsv, .xlsx or .parquet file.")
@data_options_for_scoring
@json_option
def score(
    data: str,
    names: tuple[str, ...],
    models: bool,
    download_budget: int | None,
    out: str | None,
    read_options: "ReadOptions",
    as_json: bool,
) -> None:
    """Score DATA with bank metrics: by default, every one that applies and needs no model."""
    from steelyard.core.progress import track
    from steelyard.core.reading import open_rows
    from steelyard.core.writing import open_results
    from steelyard.metric_bank.registry import DEFAULT_DOWNLOAD_BUDGET_MB
    from steelyard.metric_bank.survey import Survey

    source = open_rows(data, read_options, labels=False)
    records = track(source, "Scoring")
    first = list(islice(records, _BLOCK))
    budget = DEFAULT_DOWNLOAD_BUDGET_MB if download_budget is None else download_budget
    survey = Survey([record.row for record in first], names, models, budget)
    count = 0
    with open_results(out, data) if out else nullcontext(lambda fields, result: None) as write:
        for block in chain([first], iter(lambda: list(islice(records, _BLOCK)), [])):
            count += len(block)
            for record, result in zip(block, survey.score([record.row for record in block]), strict=True):
                write(record.fields, result)
    ran = [
        {"name": name, "available": True, "mean": t.mean, "scored": t.scored, "unscored": t.unscored, "reason": t.cause}
        for name, t in survey.tallies.items()
    ]
    reasons = {name: with_flags(reason) for name, reason in survey.dropped.items()}
    dropped = [{"name": name, "available": False, "reason": reason} for name, reason in reasons.items()]
    sections = [
        table([("Metric", "Mean", ""), *map(_summary_line, ran)]),
        _not_run(reasons),
        prefixed("Note", source.notes),
        f"Scored {count:,} rows" + (f" into {out}." if out else ". Add --out FILE to keep each row's values."),
    ]
    result = {"rows": count, "out": out, "metrics": ran + dropped, "warnings": list(source.notes)}
    emit(result, paragraphs(*sections), as_json)


def _facts(card: "MetricCard") -> dict[str, Any]:
    from steelyard.metric_bank import registry

    reason = registry.obstacle(card)
    state = {"available": not reason, "reason": reason, "needs_download": registry.needs_download(card)}
    return {"name": card.name} | state | card.to_dict()


def _model(item: Mapping[str, Any]) -> str:
    return f"{item['download_mb']:,} MB" if item["download_mb"] else "size unknown" if item["model"] else ""


def _weights(item: Mapping[str, Any]) -> str:
    return "" if not item["model"] else "original weights" if item["ran_original"] else "other weights"


def _status(item: Mapping[str, Any]) -> str:
    if not item["available"]:
        return str(item["reason"])
    return "not downloaded" if item["needs_download"] else "ready"


def _summary_line(item: Mapping[str, Any]) -> tuple[str, str, str]:
    mean = "" if item["mean"] is None else f"{item['mean']:.4g}"
    return item["name"], mean, f"{item['unscored']:,} unscored: {item['reason']}" if item["unscored"] else ""


def _not_run(dropped: Mapping[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, reason in dropped.items():
        by_reason.setdefault(reason, []).append(name)
    lines = (f"{', '.join(names)}: {reason}" for reason, names in by_reason.items())
    wrapped = [textwrap.fill(line, _WIDTH, initial_indent="  ", subsequent_indent="    ") for line in lines]
    return "\n".join(["Not run", *wrapped]) if dropped else ""
