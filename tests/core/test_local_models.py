"""Real weights: the smallest model of each kind."""

from importlib import resources

import dspy
import numpy as np
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from steelyard import SteelyardError
from steelyard.core.lm.connect import connect
from steelyard.core.lm.downloads import model_folder
from steelyard.core.lm.scheduled import replicate
from steelyard.core.lm.scheduler import Scheduler
from steelyard.core.reading import read_table
from steelyard.core.rows import Row
from steelyard.metric_bank.criteria import library
from steelyard.programs.judging.judges import Judge
from steelyard.programs.judging.prompts import DIGIT, YES_NO

T5, CHAT = "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLE = str(resources.files("steelyard") / "sample" / "support_replies.jsonl")
ROW = Row("The shop opens at nine and closes at five.", "The shop opens at nine.")


def test_the_embedded_judge_follows_the_full_precision_model():
    lm, judge = connect(f"local/{T5}", Scheduler()), Judge("Summarise.", library()[0], YES_NO)
    with dspy.context(lm=lm):
        scores = judge.score(read_table(SAMPLE).rows[::3])
        long, odd = judge.score([Row("a, b; " * 9000, "x y " * 9000), Row("", "</s>")])
    folder = model_folder(T5)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)

    @torch.no_grad()
    def chance_of_yes(call):
        prompt = tokenizer(call["messages"][0]["content"], return_tensors="pt")
        chances = model(**prompt, decoder_input_ids=torch.tensor([[0]])).logits[0, 0].softmax(0)
        yes, no = (chances[tokenizer.convert_tokens_to_ids(two)].sum() for two in (["▁yes", "▁Yes"], ["▁no", "▁No"]))
        return float(yes / (yes + no))

    exact = list(map(chance_of_yes, lm.history[: len(scores)]))
    assert np.corrcoef([score.value for score in scores], exact)[0, 1] > 0.8
    assert 0 < long.value < 1 and 0 < odd.value < 1
    with pytest.raises(SteelyardError, match="needs a chat model"):
        lm("Write a poem.")


def test_a_chat_model_writes_and_reuses_the_row_between_criteria():
    lm = connect(f"local/{CHAT}", Scheduler())
    first, second = (Judge("Summarise.", criterion, DIGIT, row_first=True) for criterion in library()[:2])
    with dspy.context(lm=lm):
        (fresh,) = second.score([ROW])
        assert lm.backend.reused_tokens == 0
        first.score([ROW])
        with replicate(1):
            (reused,) = second.score([ROW])
    assert lm.backend.reused_tokens > lm.scheduler.usage.prompt_tokens / 3
    assert reused.value == pytest.approx(fresh.value, abs=1e-4) and 0 < fresh.value < 1
    assert "Paris" in lm("What is the capital of France?", max_tokens=12)[0]


def test_a_folder_that_holds_no_model_is_explained(tmp_path):
    with pytest.raises(SteelyardError, match="Cannot get the model"):
        connect(f"local/{tmp_path}", Scheduler())
