"""Write the example exports beside this script, each with its tool's own classes.

The tools are not dependencies. Install them in an environment of their own; docs/data.md lists the versions.
Every example holds the same two exchanges: a person rates the first 5 and the second 2, and a model the reverse.
"""

import json
import os
import sys
import uuid
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

HERE = Path(__file__).parent
NOW = datetime(2026, 1, 5, tzinfo=UTC)
CASES = [("Capital of France?", "Paris.", 5, "right"), ("Capital of Peru?", "Cusco.", 2, "wrong city")]
ARGUMENTS = {"city": "北京"}


def save(name, content):
    (HERE / name).write_text(json.dumps(content, ensure_ascii=False, default=str) + "\n", encoding="utf-8")


def dumped(model):
    return model.model_dump(mode="json")


def langfuse():
    from langfuse import api

    common = {"timestamp": NOW, "created_at": NOW, "updated_at": NOW, "environment": "default"}
    observations, older, newer = [], [], []
    for i, (asked, replied, rating, comment) in enumerate(CASES):
        texts = {"input": json.dumps([{"role": "user", "content": asked}]), "output": replied}
        span = {"id": f"o{i}", "trace_id": f"t{i}", "start_time": NOW, "project_id": "p", "type": "GENERATION"}
        observations.append(api.ObservationV2(**span, **texts))
        for source, value in (("ANNOTATION", rating), ("EVAL", 7 - rating)):
            score = {"id": f"{source}{i}", "name": "quality", "source": source, "value": value, "comment": comment}
            older.append(api.Score_Numeric(**score, **common, trace_id=f"t{i}", metadata={}))
            subject = api.ScoreSubjectV3_Observation(id=f"o{i}", trace_id=f"t{i}")
            newer.append(api.ScoreV3_Numeric(**score, **common, project_id="p", subject=subject))
    for name, models in (("observations", observations), ("scores_older", older), ("scores", newer)):
        save(f"langfuse_{name}.json", {"data": [json.loads(model.json()) for model in models], "meta": {}})


def langsmith():
    from langsmith import schemas

    runs, feedback = [], []
    for i, (asked, replied, rating, comment) in enumerate(CASES):
        key = uuid.UUID(int=i + 1)
        texts = {"inputs": {"question": asked}, "outputs": {"answer": replied}}
        run = {"id": key, "trace_id": key, "name": "qa", "start_time": NOW, "run_type": "chain"}
        runs.append(schemas.Run(**run, **texts, session_id=uuid.UUID(int=9), feedback_stats={"quality": {"avg": 3.5}}))
        for kind, score in (("app", rating), ("model", 7 - rating)):
            about = {"id": uuid.UUID(int=10 * score), "run_id": key, "trace_id": key, "created_at": NOW}
            rated = {"key": "quality", "score": score, "comment": comment, "feedback_source": {"type": kind}}
            feedback.append(schemas.Feedback(**about, **rated, modified_at=NOW))
    save("langsmith_runs.json", [run.model_dump(mode="json", exclude={"attachments"}) for run in runs])
    save("langsmith_feedback.json", list(map(dumped, feedback)))


def phoenix():
    from phoenix.client.__generated__ import v1

    spans, annotations = [], []
    for i, (asked, replied, rating, comment) in enumerate(CASES):
        chat = {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": asked}
        attributes = (chat if i else {"input.value": asked}) | {"output.value": replied}
        span = {"name": "qa", "span_kind": "LLM", "start_time": NOW, "end_time": NOW, "status_code": "OK"}
        spans.append(v1.Span(**span, context=v1.SpanContext(trace_id=f"t{i}", span_id=f"s{i}"), attributes=attributes))
        for kind, score in (("HUMAN", rating), ("LLM", 7 - rating)):
            result = v1.AnnotationResult(score=score, explanation=comment)
            about = {"id": f"{kind}{i}", "span_id": f"s{i}", "created_at": NOW, "updated_at": NOW, "user_id": None}
            annotations.append(v1.SpanAnnotation(**about, name="quality", annotator_kind=kind, result=result))
    save("phoenix_spans.json", v1.SpansResponseBody(data=spans, next_cursor=None))
    save("phoenix_annotations.json", v1.SpanAnnotationsResponseBody(data=annotations, next_cursor=None))


def mlflow():
    import tempfile

    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_ALLOW_FILE_STORE="true")
    import mlflow
    from mlflow.entities import AssessmentSource

    person, judge, traces = AssessmentSource("HUMAN", "ann"), AssessmentSource("LLM_JUDGE", "judge"), []
    with tempfile.TemporaryDirectory() as store:
        mlflow.set_tracking_uri(Path(store).as_uri())
        mlflow.set_experiment("qa")
        for asked, replied, rating, comment in CASES:
            with mlflow.start_span("qa") as span:
                span.set_inputs({"question": asked})
                span.set_outputs(replied)
            mlflow.flush_trace_async_logging()
            on = {"trace_id": span.trace_id}
            mlflow.log_feedback(**on, name="judged", value=7 - rating, source=judge)
            slip = mlflow.log_feedback(**on, name="quality", value=1, source=person).assessment_id
            mlflow.override_feedback(**on, assessment_id=slip, value=rating, rationale=comment, source=person)
            mlflow.log_expectation(**on, name="expected_response", value="A city.", source=person)
            trace = mlflow.get_trace(span.trace_id)
            trace.info.tags, trace.info.trace_metadata = {}, {}  # they name this machine's folders and user
            traces.append(trace.to_dict())
    save("mlflow.json", traces)


def label_studio():
    from label_studio_sdk.label_interface.objects import AnnotationValue, PredictionValue, TaskValue

    def result(name, kind, **value):
        return {"from_name": name, "to_name": "answer", "type": kind, "value": value}

    tasks = []
    for asked, replied, rating, comment in CASES:
        wrong = [result("quality", "rating", rating=7 - rating)]
        done = [result("quality", "rating", rating=rating), result("why", "textarea", text=[comment])]
        annotations = [
            AnnotationValue(result=done, completed_by=1),
            AnnotationValue(result=wrong, completed_by=2, was_cancelled=True),
        ]
        data = {"question": asked, "answer": replied}
        tasks.append(TaskValue(data=data, annotations=annotations, predictions=[PredictionValue(result=wrong)]))
    save("label_studio.json", list(map(dumped, tasks)))


def argilla():
    import argilla as rg
    from argilla.records._io import GenericIO

    records = []
    for i, (asked, replied, rating, comment) in enumerate(CASES):
        answers = {"quality": rating, "comment": comment}
        responses = [rg.Response(name, value, uuid.UUID(int=1), "submitted") for name, value in answers.items()]
        fields, suggestions = {"question": asked, "answer": replied}, [rg.Suggestion("quality", 7 - rating)]
        records.append(rg.Record(id=f"r{i}", fields=fields, responses=responses, suggestions=suggestions))
    save("argilla.json", GenericIO.to_list(records))
    save("argilla_flat.json", GenericIO.to_list(records, flatten=True))


def tau2():
    from tau2.data_model import message as m
    from tau2.data_model.simulation import RewardInfo, SimulationRun

    messages = [
        m.UserMessage(role="user", tool_calls=[m.ToolCall(id="u1", name="restart", arguments={}, requestor="user")]),
        m.ToolMessage(role="tool", id="u1", content="no signal", requestor="user", error=True),
        m.AssistantMessage(role="assistant", content="Try again."),
    ]
    run = {"task_id": "7", "start_time": "", "end_time": "", "timestamp": "", "duration": 1, "messages": messages}
    runs = [
        SimulationRun(**run, id=f"s{i}", termination_reason="user_stop", reward_info=reward)
        for i, reward in enumerate([RewardInfo(reward=1), RewardInfo(reward=0), None])
    ]
    save("tau2.json", {"tasks": [{"id": "7", "description": "the answer"}], "simulations": list(map(dumped, runs))})


def inspect():
    from inspect_ai import log, model, scorer

    samples = []
    for i, (asked, replied, rating, comment) in enumerate(CASES, 1):
        turns = [model.ChatMessageUser(content=asked), model.ChatMessageAssistant(content=replied)]
        edit = scorer.ScoreEdit(value=rating, provenance=log.ProvenanceData(author="ann"))
        scores = {"quality": scorer.Score(value=rating, explanation=comment, history=[edit])}
        scores["match"] = scorer.Score(value=scorer.INCORRECT if rating > 3 else scorer.CORRECT)
        samples.append(log.EvalSample(id=i, epoch=1, input=asked, target="gold", messages=turns, scores=scores))
    about = {"task": "capitals", "model": "m", "dataset": log.EvalDataset(), "config": log.EvalConfig()}
    whole = log.EvalLog(status="success", eval=log.EvalSpec(created=NOW.isoformat(), **about), samples=samples)
    log.write_eval_log(whole, HERE / "inspect.eval")
    save("inspect.json", whole.model_dump(mode="json", exclude_none=True))


def transcripts():
    from anthropic import types as claude
    from openai.types import chat, responses
    from opentelemetry.util.genai import types as otel

    asked, result, replied = {"role": "user", "content": "Weather?"}, "sunny", "It is sunny."
    function = {"name": "weather", "arguments": json.dumps(ARGUMENTS)}
    call = chat.ChatCompletionMessageFunctionToolCall(id="c1", type="function", function=function)
    text = responses.ResponseOutputText(type="output_text", text=replied, annotations=[])
    tool_result = claude.ToolResultBlockParam(type="tool_result", tool_use_id="c1", content=result, is_error=False)
    shapes = {
        "OpenAI chat": [
            asked,
            dumped(chat.ChatCompletionMessage(role="assistant", tool_calls=[call])),
            {"role": "tool", "tool_call_id": "c1", "content": result},
            dumped(chat.ChatCompletionMessage(role="assistant", content=replied)),
        ],
        "OpenAI Responses": [
            asked,
            dumped(responses.ResponseReasoningItem(type="reasoning", id="r1", summary=[])),
            dumped(responses.ResponseFunctionToolCall(type="function_call", id="f1", call_id="c1", **function)),
            responses.response_input_param.FunctionCallOutput(type="function_call_output", call_id="c1", output=result),
            dumped(
                responses.ResponseOutputMessage(
                    type="message", id="m1", role="assistant", status="completed", content=[text]
                )
            ),
        ],
        "Anthropic": [
            asked,
            {
                "role": "assistant",
                "content": [
                    dumped(claude.ThinkingBlock(type="thinking", thinking="Look it up.", signature="")),
                    dumped(claude.ToolUseBlock(type="tool_use", id="c1", name="weather", input=ARGUMENTS)),
                ],
            },
            {"role": "user", "content": [tool_result]},
            {"role": "assistant", "content": [dumped(claude.TextBlock(type="text", text=replied))]},
        ],
        "OpenTelemetry GenAI": [
            asdict(otel.InputMessage("user", [otel.TextPart("Weather?")])),
            asdict(otel.InputMessage("assistant", [otel.ToolCallRequestPart(ARGUMENTS, "weather", "c1")])),
            asdict(otel.InputMessage("tool", [otel.ToolCallResponsePart(result, "c1")])),
            asdict(otel.OutputMessage("assistant", [otel.TextPart(replied)], "stop")),
        ],
    }
    save("transcripts.json", [{"id": name, "messages": messages} for name, messages in shapes.items()])


if __name__ == "__main__":
    writers = (langfuse, langsmith, phoenix, mlflow, label_studio, argilla, tau2, inspect, transcripts)
    for write in writers:
        if write.__name__ in sys.argv or len(sys.argv) == 1:
            write()
