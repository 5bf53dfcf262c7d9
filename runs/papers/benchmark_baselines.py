"""The AutoMetrics paper's baselines that need more than a choice of columns."""

from collections.abc import Sequence

import dspy
import numpy as np
import pandas as pd
from pydantic import BaseModel
from sklearn.ensemble import GradientBoostingRegressor

from runs.datasets import Record

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
ENCODER_TOKENS = 128


def meta_metrics(train: pd.DataFrame, labels: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    """Gradient boosting over bank metrics."""
    fill = train.mean().fillna(0)
    return GradientBoostingRegressor(random_state=0).fit(train.fillna(fill), labels).predict(test.fillna(fill))


def fine_tuned_encoder(train: Sequence[Record], test: Sequence[Record], seed: int = 0, epochs: int = 3) -> np.ndarray:
    """A regression head and all of a small encoder, trained on the labels. The paper's is ModernBERT-large."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    torch.manual_seed(seed)
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    model = AutoModelForSequenceClassification.from_pretrained(ENCODER, num_labels=1)

    def predict(rows: Sequence[Record]) -> torch.Tensor:
        texts = [row.get("output", str(row.get("messages"))) for row in rows], [row.get("input", "") for row in rows]
        batch = tokenizer(*texts, truncation=True, max_length=ENCODER_TOKENS, padding=True, return_tensors="pt")
        return model(**batch).logits[:, 0]

    labels = torch.tensor([float(row["label"]) for row in train])
    labels, optimizer = (labels - labels.mean()) / labels.std(), torch.optim.AdamW(model.parameters(), lr=5e-5)
    model.train()
    for batch in (batch for _ in range(epochs) for batch in torch.randperm(len(train)).split(8)):
        torch.nn.functional.mse_loss(predict([train[i] for i in batch]), labels[batch]).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.eval()
    with torch.no_grad():
        return torch.cat([predict(test[start : start + 16]) for start in range(0, len(test), 16)]).numpy()


class Aspect(BaseModel):
    question: str
    weight: float


class WeighAspects(dspy.Signature):
    """Name three aspects on which outputs for this task should be judged, each as a question for which yes is good,
    and give each the percentage that it should count for."""

    task: str = dspy.InputField()
    aspects: list[Aspect] = dspy.OutputField()


class Rate(dspy.Signature):
    """Answer the question about an AI system's work on the task, from 0 (not at all) to 100 (entirely)."""

    task: str = dspy.InputField()
    question: str = dspy.InputField()
    work: dict = dspy.InputField()
    score: float = dspy.OutputField()


def one_judge(task: str, test: Sequence[Record], lm: dspy.LM, question: str = "Is it a good result?") -> np.ndarray:
    """One prompt, and no labels."""
    shown = ({field: row[field] for field in ("input", "output", "messages") if field in row} for row in test)
    asked = [dspy.Example(task=task, question=question, work=work).with_inputs(*Rate.input_fields) for work in shown]
    with dspy.context(lm=lm):
        return np.array([answer and answer.score for answer in dspy.Predict(Rate).batch(asked)], dtype=float)


def dna_eval(task: str, test: Sequence[Record], lm: dspy.LM) -> np.ndarray:
    """An LM proposes aspects and their weights, once for the task, and no label is used."""
    with dspy.context(lm=lm):
        aspects = dspy.Predict(WeighAspects)(task=task).aspects
    return np.sum([aspect.weight * one_judge(task, test, lm, aspect.question) for aspect in aspects], axis=0)
