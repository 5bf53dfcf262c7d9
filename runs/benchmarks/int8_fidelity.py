"""How closely does the embedded judge in eight bits follow the full-precision model, with and without smoothing?

python -m runs.benchmarks.int8_fidelity DATA [--model google/flan-t5-large] [--rows 20]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import ctranslate2
import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from runs import harness

parser = harness.command_line(__doc__)
parser.add_argument("data", type=Path, help="a JSONL file with input and output")
parser.add_argument("--model", default="google/flan-t5-large")
parser.add_argument("--rows", type=int, default=20)
args = parser.parse_args()

folder = snapshot_download(args.model, allow_patterns=["*.json", "*.safetensors", "*.model"])
tokenizer = AutoTokenizer.from_pretrained(folder)
answers = tokenizer.convert_tokens_to_ids(["▁no", "▁yes"])
question = "Question: Is the output faithful to the input? Answer yes or no."
rows = harness.read_rows(args.data)[::9][: args.rows]
prompts = [tokenizer.encode(f"Input: {row['input']}\nOutput: {row['output']}\n{question}") for row in rows]


@torch.no_grad()
def exact_log_odds() -> np.ndarray:
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    logits = [
        model(torch.tensor([ids]), decoder_input_ids=torch.tensor([[0]])).logits[0, 0, answers] for ids in prompts
    ]
    return np.diff(logits).ravel()


def int8_log_odds(path: str) -> np.ndarray:
    model, sources = ctranslate2.Translator(path), map(tokenizer.convert_ids_to_tokens, prompts)
    first = {"beam_size": 1, "max_decoding_length": 1, "return_logits_vocab": True}
    return np.diff([np.array(model.translate_batch([s], **first)[0].logits[0][0])[answers] for s in sources]).ravel()


exact = exact_log_odds()
with tempfile.TemporaryDirectory() as plain, tempfile.TemporaryDirectory() as smoothed:
    ctranslate2.converters.TransformersConverter(str(folder)).convert(plain, quantization="int8", force=True)
    subprocess.run([sys.executable, "-m", "steelyard.core.lm.t5_conversion", folder, smoothed], check=True)
    for name, path in (("plain", plain), ("smoothed", smoothed)):
        print(f"{name}: Pearson r of the log odds {np.corrcoef(exact, int8_log_odds(path))[0, 1]:.3f}", flush=True)
