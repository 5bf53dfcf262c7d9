"""Public rated sets, each built from its upstream file. A file that is not in the given folder is downloaded there."""

import ast
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import urlretrieve

import pandas as pd

Record = dict[str, Any]


@dataclass(frozen=True)
class RatedSet:
    file: str
    url: str | None
    task: str
    build: Callable[[Path], Iterator[Record]]

    def records(self, folder: Path) -> list[Record]:
        if not (path := folder / self.file).exists():
            if self.url is None:
                raise SystemExit(f"{self.file} has no public address. Put it in {folder}.")
            folder.mkdir(parents=True, exist_ok=True)
            Path(urlretrieve(self.url, f"{path}.partial")[0]).replace(path)
        return [{"id": str(n), "group": _group(row), **row} for n, row in enumerate(self.build(path))]


def _group(row: Record) -> str:
    """Rows with the same input are not independent."""
    return hashlib.blake2b(row.get("input", "").strip().encode("utf-8", "replace"), digest_size=8).hexdigest()


def _github(repository: str, commit: str, path: str) -> tuple[str, str]:
    return Path(path).name, f"https://raw.githubusercontent.com/{repository}/{commit}/{path}"


def _table(path: Path) -> list[Any]:
    return pd.read_csv(path, keep_default_na=False).to_dict("records")


def _json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def _simpeval(path: Path) -> Iterator[Record]:
    for row in _table(path):
        yield {
            "input": row["original"],
            "output": row["generation"],
            "label": sum(row[f"rating_{n}"] for n in "123") / 3,
        }


def _topical(path: Path) -> Iterator[Record]:
    for row in _json(path):
        asked = f"Fact:\n{row['context'].strip()}\n\nConversation:\n{row['source'].strip()}"
        yield {"input": asked, "output": row["system_output"], "label": row["scores"]["overall"]}


def _qags(path: Path) -> Iterator[Record]:
    for row in _json(path):
        yield {"input": row["source"], "output": row["system_output"], "label": row["scores"]["consistency"]}


def _roscoe(path: Path) -> Iterator[Record]:
    """Without the gold solution, whose number would settle it."""
    for row in _json(path)["instances"]:
        found = re.search(r"CONTEXT:\n(.*?)\n\\Solution:.*GENERATED RESPONSE:\n(.*)\nJudge", row["instance"], re.DOTALL)
        yield {"input": found[1], "output": found[2], "label": row["annotations"]["Overall Quality"]["mean_human"]}


def _realhumaneval(path: Path) -> Iterator[Record]:
    for row in _table(path):
        asked = "\n\n".join(f"{turn['role']}: {turn['content']}" for turn in ast.literal_eval(row["request"]))
        copied = int(row["copy_events"] not in ("", "[]"))
        yield {"group": str(row["programmer_id"]), "input": asked, "output": row["response"], "label": copied}


def _pandalm(path: Path) -> Iterator[Record]:
    for row in _json(path):
        votes, (a, b) = [row[f"annotator{n}"] for n in "123"], (str(row[f"response{n}"]).strip() for n in "12")
        if (winner := max(votes, key=votes.count)) and votes.count(winner) > 1 and a and b and a != b:
            yield {
                "input": f"{row['instruction']}\n\n{row['input']}".strip(),
                "a": a,
                "b": b,
                "preferred": " ab"[winner],
            }


def _tau(path: Path) -> Iterator[Record]:
    for run in _json(path):
        yield {"group": str(run["task_id"]), "messages": run["traj"], "label": run["reward"]}


def _helpsteer(path: Path) -> Iterator[Record]:
    for row in pd.read_json(path, lines=True).to_dict("records"):
        yield {"input": row["prompt"], "output": row["response"], "label": row["helpfulness"]}


def _columns(asked: str, answered: str, label: str) -> Callable[[Path], Iterator[Record]]:
    return lambda path: (
        {"input": r[asked], "output": r[answered], "label": r[label]} for r in _table(path) if r[label] != ""
    )


_UNIEVAL = "maszhongming/UniEval", "d33e7b6cfebe97b2bafe435adbd818230d5a416a"
SETS = {
    "simpeval": RatedSet(
        *_github("Yao-Dou/LENS", "8fa5b149f099f0c75563ee8344a2411b0bffbc37", "data/simpeval_2022.csv"),
        "Rewrite a complex English sentence so that a wide audience can understand it easily, keeping its meaning and "
        "staying fluent.",
        _simpeval,
    ),
    "usr_topical": RatedSet(
        *_github(*_UNIEVAL, "reproduce/data/dialogue/topical_chat.json"),
        "Write the next turn of a casual conversation, drawing on the given fact. A good reply is natural, fits what "
        "was said and is engaging.",
        _topical,
    ),
    "qags_cnndm": RatedSet(
        *_github(*_UNIEVAL, "reproduce/data/fact/qags_cnndm.json"),
        "Summarise a news article without stating anything the article does not support.",
        _qags,
    ),
    "roscoe_gsm8k": RatedSet(
        *_github(
            "dmg-illc/JUDGE-BENCH", "5a0bf500325029efb5dc8adff2c1e991996f0e78", "data/roscoe/roscoe-gsm8k-overall.json"
        ),
        "Solve a school maths word problem, reasoning step by step. Good reasoning is correct, complete and coherent.",
        _roscoe,
    ),
    "realhumaneval_chat": RatedSet(
        *_github("clinicalml/realhumaneval", "29de154c63003532bc8c26437b509b7b3e481790", "data/chat_data.csv"),
        "Answer a programmer's chat message during a Python task. The label says whether the programmer copied "
        "anything from the reply.",
        _realhumaneval,
    ),
    "pandalm_pairs": RatedSet(
        *_github("WeOpenML/PandaLM", "3871806e72b4832f815ecafd24d3503c73403f48", "data/testset-v1.json"),
        "Carry out an everyday instruction, such as rewriting, drafting or answering. The better response is more "
        "correct, complete and clear.",
        _pandalm,
    ),
    "tau_airline_gpt4o": RatedSet(
        *_github(
            "sierra-research/tau-bench",
            "59a200c6d575d595120f1cb70fea53cef0632f6b",
            "historical_trajectories/gpt-4o-airline.json",
        ),
        "Serve an airline customer using tools while following the airline policy. A run succeeds when the booking "
        "database ends in the required state and the required facts were told.",
        _tau,
    ),
}
# The AutoMetrics paper's. The columns are those of HelpSteer2's card and of the authors' package; none has been run.
PAPER_SETS = {
    "helpsteer2": RatedSet(
        "validation.jsonl.gz",
        "https://huggingface.co/datasets/nvidia/HelpSteer2/resolve/main/validation.jsonl.gz",
        "Answer a user's request as helpfully as possible.",
        _helpsteer,
    ),
    "evalgen": RatedSet("evalgen.csv", None, "Do what the prompt asks.", _columns("Prompt", "Response", "grade")),
    "cogym": RatedSet(
        "cogym.csv", None, "Work with a user on their task.", _columns("query", "outcome", "outcomeRating")
    ),
}
