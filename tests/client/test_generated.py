"""What `protos/generate.py` makes of a new option and a new task. protoc is the judge of what it writes."""

import importlib
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import pytest
from pydantic import BaseModel, Field, create_model

from seqserve.contracts.schema import Delta, ModelRequest, Reply, ScoreReply, ScoreRequest, Texts, Usage
from seqserve.tasks.table import TASKS

PROTOS = Path(__file__).parents[2] / "protos"
PROTO = (PROTOS / "seqserve" / "v1" / "inference.proto").read_text()


class RhymeRequest(ModelRequest):
    text: Texts = Field(description="The lines to rhyme with.")
    count: int = 3
    style: Literal["exact", "near"] = "exact"
    stream: bool = False


class Rhyme(BaseModel):
    words: dict[str, float]


class RhymeReply(Reply):
    rhymes: list[Rhyme]
    usage: Usage


RHYME = SimpleNamespace(name="rhyme", request=RhymeRequest, reply=RhymeReply, events={"delta": Delta})


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(PROTOS)
    return importlib.import_module


def score_with(**fields):
    request = create_model("ScoreRequest", __base__=ScoreRequest, **fields)
    return [SimpleNamespace(name="score", request=request, reply=ScoreReply, events={})]


def test_a_new_option_takes_a_number_after_the_reserved_ones_and_changes_no_other_line(module):
    before = PROTO.replace("message ScoreRequest {\n", "message ScoreRequest {\n  reserved 99;\n")
    tasks = score_with(normalize=(bool, Field(True, description="Divide by the length.")))
    after = module("proto_messages").completed(before, tasks)
    added = "  // Divide by the length.\n  optional bool normalize = 100;\n"
    assert added in after.partition("message ScoreRequest {")[2].partition("}")[0]
    assert after.replace(added, "") == before


def test_a_new_task_gets_its_methods_and_messages_once(module):
    text = module("proto_messages").completed(PROTO, [*TASKS.values(), RHYME])
    file = module("proto_file").ProtoFile(text)
    assert "rpc RhymeStream(RhymeRequest) returns (stream RhymeEvent);" in text and "Rhyme" in file.methods
    assert file.messages["RhymeRequest"].items() >= {"text": "repeated string", "style": "string"}.items()
    assert "optional int64 count" in text and "stream" not in file.messages["RhymeRequest"]
    assert file.messages["RhymeReply"].items() >= {"rhymes": "repeated Rhyme", "usage": "Usage"}.items()
    assert file.messages["Rhyme"] == {"words": "map<string, double>"}
    assert "  oneof event {\n    Delta delta = 1;\n    RhymeReply result = 2;\n  }\n}\n" in text
    assert module("proto_messages").completed(text, [*TASKS.values(), RHYME]) == text


@pytest.mark.parametrize(
    ("tasks", "spare", "message"),
    [
        (score_with(target=(float, ...)), "", "ScoreRequest.target is `repeated string`"),
        (score_with(either=(int | str, 0)), "", "write ScoreRequest.either by hand"),
        (score_with(), "  bool gone = 99;\n", "ScoreRequest.gone is in no schema"),
    ],
)
def test_what_cannot_be_added_is_named(module, tasks, spare, message):
    messages = module("proto_messages")
    with pytest.raises(messages.OutOfStepError, match=message):
        messages.completed(PROTO.replace("message ScoreRequest {\n", f"message ScoreRequest {{\n{spare}"), tasks)


def test_the_clients_fields_are_the_optional_ones_that_its_method_does_not_name(module):
    names = {}
    exec(module("client_fields").source([RHYME], "def rhyme(self, text, *, count=3, **fields): ..."), names)
    fields = names["RhymeFields"].__annotations__
    assert fields.keys() == {"style", *ModelRequest.model_fields}
    assert fields["style"] == Literal["exact", "near"]
