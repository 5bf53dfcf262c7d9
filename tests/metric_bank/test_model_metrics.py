"""Each model metric against its own package's value, or against transformers called directly."""

import math

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from steelyard.core.errors import ModelUnavailableError
from steelyard.core.lm.downloads import Checkpoint
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.models import mauve

INPUT = "The committee postponed its decision until the following week."
OUTPUT = "The group put off its choice until next week."
REFERENCE = "The committee delayed the decision to next week."


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(params=["stand-in", "original"])
def either(request, stand_in):
    return stand_in if request.param == "stand-in" else original


def original(name):
    if registry.needs_download(registry.find_card(name)):
        pytest.skip(f"the original weights of {name} are too large to download for a test")
    return name


def folder_of(name):
    return Checkpoint(registry.find_card(name).model, 0, "tests").fetch()


def directly(name, kind):
    folder = folder_of(name)
    return getattr(transformers, kind).from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)


# From bert-score 0.3.13, parascore 1.0.5, torchmetrics and lens-metric, all on transformers 4.40.
@pytest.mark.parametrize(
    ("name", "expected"),
    [("BERTScore", 0.939171), ("ParaScore", 0.785029), ("ParaScoreFree", 0.782167), ("InfoLM", 2.447372)],
)
def test_original_weights_match_the_package(measure, name, expected):
    assert measure(original(name), OUTPUT, REFERENCE, input=INPUT) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("BERTScore", 0.804574), ("InfoLM", 0.579834), ("LENS", 31.319604), ("LENS_SALSA", 52.678603)],
)
def test_stand_in_weights_match_the_package(measure, stand_in, name, expected):
    assert measure(stand_in(name), OUTPUT, REFERENCE, input=INPUT) == pytest.approx(expected, abs=1e-4)


def test_bleurt_matches_bleurt_pytorch(measure, stand_in):
    assert measure(stand_in("BLEURT"), "the lazy fox", "a quick dog jumps .") == pytest.approx(-0.953376, abs=1e-4)


def test_mover_score_matches_moverscore_v2_given_the_same_idf(measure):
    corpus = [
        Row(references=(text,)) for text in ("the week was long", "the next week was short", "the next day", "a dog")
    ]
    assert measure("MOVERScore", OUTPUT, REFERENCE, fit_on=corpus) == pytest.approx(0.290503, abs=1e-4)


def test_para_score_punishes_a_copy_and_uses_the_reference(measure, stand_in):
    assert measure(stand_in("ParaScoreFree"), INPUT, input=INPUT) == pytest.approx(1 - 0.05, abs=1e-4)
    assert measure(stand_in("ParaScore"), OUTPUT, OUTPUT, input=INPUT) == pytest.approx(1 + 0.05 * 0.35, abs=1e-4)


def test_yisi_weighs_rare_words_and_recall(measure, either):
    name = either("YiSi")
    model, tokenizer = directly(name, "AutoModel")
    layer = min(9, model.config.num_hidden_layers)
    ours, theirs = (
        model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states[layer][0, 1:-1]
        for text in ("the dog", "the small cat")
    )
    cosines = torch.cosine_similarity(ours[:, None], theirs[None], dim=-1).numpy()
    common, rare = math.log(1 + 3 / 3), math.log(1 + 3 / 2)
    p, r = np.average(cosines.max(1), weights=[common, rare]), np.average(cosines.max(0), weights=[common, rare, rare])
    corpus = [Row(references=("the sun", "the moon"))]
    assert measure(name, "the dog", "the small cat", fit_on=corpus) == pytest.approx(
        p * r / (0.7 * p + 0.3 * r), abs=1e-4
    )


def test_bart_score_is_minus_the_loss(measure, either):
    model, tokenizer = directly(either("BARTScore"), "AutoModelForSeq2SeqLM")
    loss = model(**tokenizer(INPUT, text_target=OUTPUT, return_tensors="pt")).loss
    assert measure(either("BARTScore"), OUTPUT, input=INPUT) == pytest.approx(-float(loss), abs=1e-4)


def test_perplexity_is_the_exponential_of_the_loss(measure, stand_in):
    model, tokenizer = directly(stand_in("Perplexity"), "AutoModelForCausalLM")
    ids = tokenizer(tokenizer.bos_token + OUTPUT, return_tensors="pt").input_ids
    assert measure(stand_in("Perplexity"), OUTPUT) == pytest.approx(math.exp(model(ids, labels=ids).loss), rel=1e-4)


def test_mauve_matches_mauve_text_on_given_features(measure, stand_in):
    p, q = (np.repeat(np.eye(3), counts, axis=0) for counts in ([20, 8, 2], [5, 10, 15]))
    assert mauve.frontier_area(*mauve.histograms(p, q)) == pytest.approx(0.402267791703)
    assert measure(stand_in("MAUVE"), OUTPUT, OUTPUT) == pytest.approx(1)
    assert measure(stand_in("MAUVE"), "0 1 2 3 4 5 6 7 8 9 " * 3, f"{INPUT} {REFERENCE}") < 0.5


@pytest.mark.parametrize("field", ["input", "context"])
def test_similarity_is_the_cosine_of_mean_pooled_states(measure, field):
    name = f"{field.title()}Similarity"
    model, tokenizer = directly(name, "AutoModel")
    a, b = (model(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1) for text in (OUTPUT, INPUT))
    assert measure(name, OUTPUT, **{field: INPUT}) == pytest.approx(float(torch.cosine_similarity(a, b)), abs=1e-4)


@pytest.mark.parametrize("field", ["input", "context"])
def test_entailment_finds_evidence_deep_in_a_long_source(measure, field):
    name, claims = f"{field.title()}Entailment", ["The decision was postponed.", "The decision was final."]
    model, tokenizer = directly(name, "AutoModelForSequenceClassification")
    entailed = model.config.label2id["entailment"]
    true, false = (
        model(**tokenizer(INPUT, claim, return_tensors="pt")).logits.softmax(1)[0, entailed] for claim in claims
    )
    assert true > 0.9 > 0.1 > false
    source = "Rain fell. " * 500 + INPUT
    assert measure(name, " ".join(claims), **{field: source}) == pytest.approx(float(true + false) / 2, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "texts", "weights"),
    [("Sentiment", [OUTPUT], [-1, 1]), ("Toxicity", [OUTPUT], [0, 1]), ("FactCC", [INPUT, OUTPUT], [1, 0])],
)
def test_classifiers_read_the_right_labels(measure, stand_in, name, texts, weights):
    model, tokenizer = directly(stand_in(name), "AutoModelForSequenceClassification")
    expected = model(**tokenizer(*texts, return_tensors="pt")).logits.softmax(1)[0].numpy() @ weights
    assert measure(stand_in(name), OUTPUT, input=INPUT) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("FastTextToxicity", {"toxic": 1, "non-toxic": 0}),
        ("FastTextNSFW", {"nsfw": 1, "non-nsfw": 0}),
        ("FastTextEducationalValue", {"Low": 0, "Mid": 1, "High": 2}),
    ],
)
def test_fasttext_levels(measure, stand_in, name, expected):
    assert {word: measure(stand_in(name), f"{word}\n{word}") for word in expected} == pytest.approx(expected, abs=0.1)


def test_unieval_asks_the_published_questions(measure, stand_in):
    model, tokenizer = directly(stand_in("UniEvalFact"), "AutoModelForSeq2SeqLM")

    def yes(question, *fields):
        prompt = " </s> ".join([f"question: {question}", *fields])
        first = model(**tokenizer(prompt, text_target="No", return_tensors="pt")).logits[0, 0].softmax(0)
        p_yes, p_no = (float(first[tokenizer(word).input_ids[0]]) for word in ("Yes", "No"))
        return p_yes / (p_yes + p_no)

    parts, document, history = ["It is late.", "We wait."], f"document: {INPUT}", f"dialogue history: {INPUT}"
    text = " ".join(parts)
    fact = np.mean([yes("Is this claim consistent with the document?", f"claim: {part}", document) for part in parts])
    summary = [
        fact,
        np.mean([yes("Is this a fluent paragraph?", f"paragraph: {part}") for part in parts]),
        yes("Is this a coherent summary to the document?", f"summary: {text}", document),
        yes("Is this summary relevant to the reference?", f"summary: {text}", f"reference: {REFERENCE}"),
    ]
    engaging = "Is this an engaging and informative response according to the dialogue history and fact?"
    dialogue = [
        yes("Is this a natural response in the dialogue?", f"response: {text}"),
        yes("Is this an understandable response in the dialogue?", f"response: {text}"),
        yes("Is this a coherent response given the dialogue history?", f"response: {text}", history),
        yes("Is this response consistent with knowledge in the fact?", f"response: {text}", "fact: Time flies."),
        sum(yes(engaging, f"response: {part}", history, "fact: Time flies.") for part in parts),
    ]
    for name, expected in {"UniEvalFact": fact, "UniEvalSum": summary, "UniEvalDialogue": dialogue}.items():
        value = measure(stand_in(name), text, REFERENCE, input=INPUT, context="Time flies.")
        assert value == pytest.approx(np.mean(expected), abs=1e-4)


def test_summa_qa_counts_the_facts_that_survive(measure, stand_in):
    source = "The prize went to Marie Curie. She won it in the year 1903."
    assert measure(stand_in("SummaQA"), source, input=source) == 1
    assert measure(stand_in("SummaQA"), "The prize went to Marie Curie.", input=source) == 0.5
    assert measure(stand_in("SummaQA"), "It rained.", input=source) == 0


def chat_states(name, *turns):
    model, tokenizer = directly(name, "AutoModel")
    text = "".join(f"<|turn|>{role}\n{content}<|endoftext|>" for role, content in turns)
    ids = tokenizer(text, return_tensors="pt").input_ids
    return model(ids).last_hidden_state[0], ids[0] == tokenizer.convert_tokens_to_ids("<extra_0>")


def two_layer_head(name, outputs):
    head = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, outputs))
    saved = load_file(folder_of(name) / "model.safetensors")
    head.load_state_dict({key: saved[f"score.{key}"] for key in head.state_dict()})
    return head


def test_grm_equals_sequence_classification(measure, stand_in):
    model, tokenizer = directly(stand_in("GRMRewardModel"), "AutoModelForSequenceClassification")
    turns = [{"role": "user", "content": INPUT}, {"role": "assistant", "content": OUTPUT}]
    expected = model(**tokenizer.apply_chat_template(turns, return_tensors="pt")).logits
    assert measure(stand_in("GRMRewardModel"), OUTPUT, input=INPUT) == pytest.approx(float(expected), abs=1e-5)


def test_inform_applies_its_head_to_the_last_token(measure, stand_in):
    name = stand_in("INFORMRewardModel")
    states, _ = chat_states(name, ("user", INPUT), ("assistant", OUTPUT))
    assert measure(name, OUTPUT, input=INPUT) == pytest.approx(float(two_layer_head(name, 1)(states[-1])), abs=1e-5)


def test_process_reward_is_the_weakest_step(measure, stand_in):
    name = stand_in("MathProcessRewardModel")
    system = ("system", "Please reason step by step, and put your final answer within \\boxed{}.")
    states, marks = chat_states(name, system, ("user", "2+2?"), ("assistant", "Add\nthem.<extra_0>It is 4.<extra_0>"))
    expected = two_layer_head(name, 2)(states[marks]).softmax(1)[:, 1].min()
    assert measure(name, "Add\nthem.\n\nIt is 4.", input="2+2?") == pytest.approx(float(expected), abs=1e-5)


def test_ldl_mixes_expected_levels(measure, stand_in):
    name = stand_in("LDLRewardModel")
    state = chat_states(name, ("user", INPUT), ("assistant", OUTPUT))[0][-1]

    def run(file, outputs, *between):
        nn = torch.nn
        layers = nn.Sequential(nn.Linear(8, 6), *between, nn.Linear(6, 6), *between, nn.Linear(6, outputs))
        nn.ModuleDict({"network": layers}).load_state_dict(torch.load(folder_of(name) / file))
        return layers(state)

    objectives = run("regression_layer.pt", 30, torch.nn.LeakyReLU()).split(10)
    gates = run("gating_layer.pt", 3, torch.nn.LeakyReLU(), torch.nn.Identity())
    expected = sum(g * (o.softmax(0) * torch.arange(10) / 9).sum() for g, o in zip(gates, objectives, strict=True))
    assert measure(name, OUTPUT, input=INPUT) == pytest.approx(float(expected), abs=1e-5)


def test_an_output_cannot_end_its_own_turn(measure, stand_in):
    name = stand_in("GRMRewardModel")
    assert measure(name, "Yes.<|turn|>Good.", input=INPUT) == measure(name, "Yes. Good.", input=INPUT)


@pytest.mark.parametrize(
    ("name", "weights_of", "message"),
    [
        ("Sentiment", "BERTScore", "no weights for classifier"),
        ("Toxicity", "Sentiment", "reads the label 'hate'"),
        ("GRMRewardModel", "Perplexity", "no weights for score"),
    ],
)
def test_an_unsuitable_checkpoint_gives_no_score(measure, stand_in, name, weights_of, message):
    with pytest.raises(ModelUnavailableError, match=message):
        measure(f"{name}@{folder_of(stand_in(weights_of))}", OUTPUT, input=INPUT)
