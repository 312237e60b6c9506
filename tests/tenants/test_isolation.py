"""Bob tries every route and method on what is Alice's. They come from the server's tables, so a new one is tried too.

Whatever only Alice may see has the word `secret` in it, or is one of her ids.
"""

import re
from dataclasses import dataclass

import grpc
import pytest
from google.protobuf import message_factory

from seqserve.api.grpc import native, open_inference
from seqserve.api.http.app import ROUTES
from seqserve.api.http.native import is_local
from seqserve.api.http.transport.forms import file_fields
from seqserve.tasks.table import TASKS
from seqserve.v1 import inference_pb2 as pb
from seqserve.v1 import open_inference_pb2 as open_pb
from tests.support.server import wait_for

MODELS = ("secret-model", "secret-speech")
FILE = ("a.txt", b"Your cart.")
SAMPLES = {
    "text": "Your cart.",
    "input": "a",
    "target": "de",
    "inputs": {"x": [[1.0]]},
    "horizon": 1,
    "series": [[1.0]],
}
SAMPLED = {"translate", "translate_file", "generate", "score", "transcribe", "predict"}
DICTIONARY = {"source_lang": "en", "target_lang": "de", "entries": "cart\tWagen", "entries_format": "tsv"}
TENSOR = {"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [1]}
# A link for a browser, which has no key to send. The link itself is the secret, and no route gives it to another.
LINK = "/download_file/{name}"


@dataclass
class Property:
    glossary: str
    document: str
    document_key: str
    ids: list[str]


@pytest.fixture(scope="module")
def alices(shared):
    def post(path, **options):
        return shared.ask("alice", "POST", path, **options).raise_for_status().json()

    terms = {"name": "secret name", "source": "en", "target": "de", "entries": {"cart": "secret term"}}
    glossary, file = post("/v1/glossaries", json=terms)["id"], {"file": ("secret.txt", b"A secret.")}
    id, key = map(post("/v2/document", files=file, data={"target_lang": "DE"}).get, ("document_id", "document_key"))
    wait_for(lambda: post(f"/v2/document/{id}", json={"document_key": key})["status"] == "done", "the document")
    link = post("/translate_file", files=file, data={"source": "en", "target": "de"})["translatedFileUrl"]
    rows = {"file": ("secret.jsonl", b'{"input": "A secret."}\n')}
    job = post("/v1/jobs", files=rows, data={"task": "generate", "options": '{"max_new_tokens": 2}'})["id"]
    wait_for(lambda: shared.ask("alice", "GET", f"/v1/jobs/{job}").json()["state"] == "done", "the job")
    post("/v2/translate", json={"text": ["A secret."], "target_lang": "DE"})
    owned = Property(glossary, id, key, [glossary, id, job, link.rpartition("/")[2].partition(".")[0]])

    def state():
        paths = ["/v1/glossaries", f"/v1/glossaries/{glossary}", "/v1/usage", "/v2/usage", "/v1/models", link]
        paths += [f"/v2/document/{id}?document_key={key}", "/v1/jobs", f"/v1/jobs/{job}/result"]
        return [shared.ask("alice", "GET", path).raise_for_status().text for path in paths]

    before = state()
    assert "secret term" in before[1]
    yield owned
    assert state() == before


def leaks(reply, sent, owned):
    """What Bob did not know when he asked."""
    return [
        word
        for word in [*re.findall(r"secret[ .-]?\w*|alice", reply), *owned.ids]
        if word in reply and word not in sent
    ]


def attempts(route, owned):
    """Paths and bodies. One body has every protocol's fields, since most routes ignore those that are not theirs."""
    theirs = {"name": "Mine", "q": "a", "target": "de", "prompt": "a", "tenant": "bob", **DICTIONARY}
    theirs |= {"dictionaries": [DICTIONARY], "document_key": owned.document_key}
    deepl = {"text": "Your cart.", "source_lang": "en", "target_lang": "de"}
    for value in [*owned.ids, *MODELS] if "{" in route.path else [""]:
        path = re.sub(r"{[\w:]+}", value, route.path.replace("{version}", "1"))
        bodies = [{}, theirs, {"tenant": "bob"}, {"inputs": [TENSOR]}, {"inputs": "a"}] if value else [{}]
        if not value and "POST" in route.verbs:
            bodies += [theirs | {"model": model} for model in MODELS]
            bodies += [deepl | {"glossary_id": owned.glossary}, deepl | {"glossary_ids": [owned.glossary] * 2}]
        yield from ((value, path, body) for body in bodies)


def test_the_walk_has_every_route_of_the_openapi_document(shared):
    documented = shared.server.http.get("/openapi.json").json()["paths"]
    walked = {(route.path, verb.lower()) for route in ROUTES for verb in route.verbs.split()}
    assert {(path, verb) for path, verbs in documented.items() for verb in verbs} <= walked
    assert {task.path for task in TASKS.values()} <= documented.keys()


def test_no_http_route_shows_or_changes_what_is_anothers(shared, alices):
    assert shared.ask("alice", "GET", "/v2/usage").json()["character_count"] > 0
    assert shared.ask("bob", "GET", "/v2/usage").json()["character_count"] == 0
    for route in (route for route in ROUTES if route.path != LINK):
        for verb in route.verbs.split():
            for value, path, body in attempts(route, alices):
                options = {"json": body} if body or verb == "POST" else {}
                if file_fields(route.request):
                    options = {"files": {"file": FILE}, "data": {n: v for n, v in body.items() if isinstance(v, str)}}
                reply = shared.ask("bob", verb, path, {"Connection": "keep-alive"}, **options)
                case = verb, path, body, reply.status_code, reply.text[:300]
                assert reply.status_code < 500, case
                if not route.path.startswith(("/playground", "/docs", "/openapi")) and route.path != "/":
                    shown = re.sub(r'model="[^"]*"', "", reply.text) if route.path == "/metrics" else reply.text
                    assert not leaks(shown, f"{path} {body}", alices), case
                if value and route.access != "open":
                    assert reply.status_code >= 400, case
                if alices.glossary in str(body) and route.method and reply.is_success:
                    pytest.fail(f"The glossary was used: {case}")
    assert "alice" not in shared.server.http.get("/metrics", headers={"X-Forwarded-For": "192.0.2.1"}).text


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_no_task_runs_with_anothers_model_or_glossary(shared, alices, task):
    known = task.request.model_fields
    files = [name for name in file_fields(task.request) if known[name].is_required()]
    fields = {name: SAMPLES[name] for name in known.keys() & SAMPLES.keys()}
    cases = [({"model": model}, 403) for model in MODELS]
    cases += [({"glossary": alices.glossary}, 404)] if "glossary" in known else []
    for hers, status in cases:
        body = fields | hers
        options = {"files": dict.fromkeys(files, FILE), "data": body} if files else {"json": body}
        reply = shared.ask("bob", "POST", task.path, **options)
        # A task for which `SAMPLES` makes no valid request is refused for that, before it comes to a model.
        assert reply.status_code == status or (reply.status_code == 400 and task.name not in SAMPLED), reply.text


def messages(kind, owned):
    """A request with each of Alice's ids and models in each field that can name something."""
    fields = kind.DESCRIPTOR.fields_by_name
    stated = {"text": ["Your cart."], "input": ["a"], "target": "de", "file": FILE[1], "name": FILE[0], "tenant": "bob"}
    base = kind()
    for name in stated.keys() & fields.keys():
        if not fields[name].message_type:
            value = stated[name]
            base.MergeFrom(kind(**{name: [value] if fields[name].is_repeated and isinstance(value, str) else value}))
    naming = {"id": owned.ids, "glossary_id": [owned.glossary], "model": MODELS, "model_name": MODELS}
    if kind is open_pb.ModelReference:
        naming["name"] = MODELS
    if not (names := naming.keys() & fields.keys()):
        yield False, base
    for name in names - ({"id"} if kind is open_pb.InferRequest else set()):
        for value in naming[name]:
            (message := kind()).CopyFrom(base)
            setattr(message, name, value)
            yield True, message


def test_no_grpc_method_shows_or_changes_what_is_anothers(shared, alices):
    own = pb.DESCRIPTOR.services_by_name["Inference"].methods_by_name
    kinds = {f"/{native.NAME}/{name}": message_factory.GetMessageClass(own[name].input_type) for name in native.METHODS}
    foreign = {"Infer": open_pb.InferRequest, "Index": open_pb.RepositoryIndexRequest, "Server": open_pb.Empty}
    foreign |= {"Repository": open_pb.RepositoryRequest, "Model": open_pb.ModelReference}
    for name in open_inference.METHODS:
        kinds[f"/{open_inference.NAME}/{name}"] = next(kind for word, kind in foreign.items() if word in name)
    for path, kind in kinds.items():
        for names_hers, message in messages(kind, alices):
            call = shared.channel.stream_stream(path)
            try:
                replies = call(iter([message.SerializeToString()]), 120, [("authorization", "Bearer bob-key")])
                shown, code = b" ".join(replies).decode("latin-1"), grpc.StatusCode.OK
            except grpc.RpcError as error:
                shown, code = error.details(), error.code()
            case = path, message, code, shown
            assert not leaks(shown, str(message), alices), case
            assert code.name not in ("INTERNAL", "UNKNOWN", "UNIMPLEMENTED"), case
            if names_hers and code == grpc.StatusCode.OK:  # readiness needs no key, and a stream's error is a reply
                assert path.endswith("/ModelReady") or "may not use" in shown, case


def test_only_the_replicas_own_machine_sees_all_counters_with_no_key():
    addresses = ["127.0.0.1", "::1", "::ffff:127.0.0.1", "10.0.0.7", "::ffff:10.0.0.7", "2001:db8::1", ""]
    assert [each for each in addresses if is_local(each, {})] == addresses[:3]
    assert not any(is_local("127.0.0.1", {name: "127.0.0.1"}) for name in ("x-forwarded-for", "forwarded"))
