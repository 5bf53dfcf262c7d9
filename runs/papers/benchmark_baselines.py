"""The AutoMetrics paper's baselines that need more than a choice of columns."""

from collections.abc import Sequence

import dspy
import numpy as np
import pandas as pd
from pydantic import BaseModel
from sklearn.ensemble import GradientBoostingRegressor

from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.rows import Row
from steelyard.metric_bank.criteria import Criterion
from steelyard.programs.adapters import StepAdapter
from steelyard.programs.judging.modes import arrange
from steelyard.programs.judging.prompts import Mode
from steelyard.programs.judging.scoring import score_rows

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
ENCODER_TOKENS = 128


def meta_metrics(train: pd.DataFrame, labels: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    """Gradient boosting over bank metrics."""
    fill = train.mean().fillna(0)
    return GradientBoostingRegressor(random_state=0).fit(train.fillna(fill), labels).predict(test.fillna(fill))


def fine_tuned_encoder(train: Sequence[Row], test: Sequence[Row], seed: int, epochs: int = 3) -> np.ndarray:
    """A regression head and all of a small encoder, trained on the labels. The paper's is ModernBERT-large."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    torch.manual_seed(seed)
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    model = AutoModelForSequenceClassification.from_pretrained(ENCODER, num_labels=1)

    def predict(rows: Sequence[Row]) -> torch.Tensor:
        texts = [row.output for row in rows], [row.input for row in rows]
        batch = tokenizer(*texts, truncation=True, max_length=ENCODER_TOKENS, padding=True, return_tensors="pt")
        return model(**batch).logits[:, 0]

    labels = torch.tensor([row.label for row in train])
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
    aspects: list[Aspect] = dspy.OutputField(desc='[{"question": "<question>", "weight": <percentage>}, ...]')


def dna_eval(task: str, test: Sequence[Row], writer: ScheduledLM, judge: ScheduledLM, mode: Mode) -> np.ndarray:
    """An LM proposes aspects and their weights, once for the task, and no label is used."""
    with dspy.context(lm=writer, adapter=StepAdapter()):
        aspects = dspy.Predict(WeighAspects, temperature=0.0)(task=task).aspects
    criteria = [Criterion(f"aspect_{n}", "single", aspect.question, "", "", "") for n, aspect in enumerate(aspects)]
    verdicts = score_rows(test, arrange(task, criteria, mode, separate=True), [], judge)
    values = np.array([[verdict.scores[one.name].value for one in criteria] for verdict in verdicts], dtype=float)
    return values @ [aspect.weight for aspect in aspects]
