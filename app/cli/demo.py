"""`steelyard demo`: the whole job on a small bundled sample."""

from importlib import resources
from pathlib import Path
from typing import Any

import click

from steelyard.cli.learn import learned_json, learned_text
from steelyard.cli.lm_options import dry_run_option, lm_options, unless_dry_run
from steelyard.cli.output import emit, json_option

TASK = "Reply to a customer of an online shop. A good reply is polite and answers their question with concrete steps."
TOKEN_BUDGET = 600  # keeps a run with --lm local short
ABOUT = "The sample is 48 customer-support replies, model-written and model-labelled: it shows the steps, not quality."
QUESTION = "The lamp I bought flickers whenever I switch it on. What can you do?"
REPLIES = (
    "Sorry about the lamp. Send us the order number and we will ship a replacement today, with a free return label.",
    "Lamps do that sometimes.",
)
NEXT_STEP = """Now try your own file, with columns such as input, output and label:

  steelyard learn ratings.csv --task "What the outputs are for" --out my-metric
  steelyard score my-metric new-outputs.csv --out scores.csv"""


@click.command()
@click.option("--out", type=Path, default="demo-metric", metavar="DIR", help="Where to save it.", show_default=True)
@lm_options
@dry_run_option
@json_option
def demo(out: Path, lm_options: dict[str, Any], dry_run: bool, as_json: bool) -> None:
    """Learn a metric from a bundled sample, save it, load it and score new outputs. Needs no key."""
    from steelyard.learning import Learner
    from steelyard.programs.learned.storage import check_folder
    from steelyard.saved import load

    sample = str(resources.files("steelyard").joinpath("sample", "support_replies.jsonl"))
    learner = Learner(TASK, **lm_options, token_budget=TOKEN_BUDGET)
    check_folder(out)
    with unless_dry_run(dry_run, as_json, lambda: learner.estimate(trainset=sample), lambda: learner.usage):
        click.echo(ABOUT, err=True)
        learned = learner.compile(trainset=sample)
        learned.save(out)
        metric = load(out, **{**lm_options, "lm": learned.options.lm})  # the model is already in memory
        scores = metric.score([{"input": QUESTION, "output": reply} for reply in REPLIES]).to_dict("records")
        learner.usage.add(metric.usage)
    scored = [
        f"  {row['score']:.1f}  {reply}\n       {row['reason']}" for reply, row in zip(REPLIES, scores, strict=True)
    ]
    text = "\n\n".join([learned_text(learned, out), f"New replies to “{QUESTION}”\n" + "\n".join(scored), NEXT_STEP])
    emit({**learned_json(learned, out), "sample": ABOUT, "scores": scores}, text, as_json)
