"""`seqserve.open` and `seqserve.connect` give the replies and errors of the HTTP routes."""

import asyncio
import subprocess
import sys
import typing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import seqserve
from seqserve import errors
from seqserve.client import fields
from seqserve.contracts import files, schema, speech
from tests.serving.support import ENDLESS, multiplier, put
from tests.support.checkpoints import add_model, checkpoint
from tests.support.server import serve, wait_for

TEXTS = ["The house is wonderful.", "Thank you."]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    add_model(store, "t5", "t5")
    put(store, "triple", 1, multiplier(3))
    return store


@pytest.fixture(scope="module")
def server(store):
    with serve(store, env={"SEQSERVE_API_KEYS": "key"}) as server:
        server.http.headers["Authorization"] = "Bearer key"
        yield server


@pytest.fixture(scope="module", params=["open", "connect"])
def models(request, store, server, tmp_path_factory):
    own = {"workers": 1, "data_dir": tmp_path_factory.mktemp("data")}
    with seqserve.open(store, **own) if request.param == "open" else seqserve.connect(server.url, "key") as models:
        yield models


@pytest.mark.parametrize(
    ("method", "body"),
    [
        ("translate", {"text": TEXTS, "target": "de", "num_beams": 2}),
        ("generate", {"input": TEXTS[0], "max_new_tokens": 5, "scores": True}),
        ("score", {"input": TEXTS, "target": TEXTS}),
    ],
)
def test_replies_are_the_routes(models, server, method, body):
    assert getattr(models, method)(**body).model_dump() == server.http.post(f"/v1/{method}", json=body).json()


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ({"target": "ja"}, errors.InvalidRequest),
        ({"num_beam": 2}, errors.InvalidRequest),
        ({"model": "absent"}, errors.NotFound),
        ({"text": ["a"] * 5000}, errors.TooLarge),
        ({"timeout": 1e-6, "min_new_tokens": 200}, errors.DeadlineExceeded),
    ],
)
def test_errors_are_the_routes(models, server, body, error):
    body = {"text": TEXTS[0], "target": "de"} | body
    with pytest.raises(error) as raised:
        models.translate(**body)
    assert str(raised.value) == server.http.post("/v1/translate", json=body).json()["error"]


def test_a_stream_adds_up_to_its_reply_and_can_be_left(models):
    *deltas, reply = models.stream(" ".join(TEXTS), target="de")
    assert "".join(delta.text for delta in deltas) == reply.translations[0].text
    assert reply == models.translate(" ".join(TEXTS), target="de")
    endless = models.stream(**ENDLESS)
    assert isinstance(next(endless), schema.Delta)
    endless.close()
    with pytest.raises(errors.NotFound):
        next(models.stream("Hello.", model="absent"))


def test_predict_takes_and_gives_arrays(models):
    for x in (np.float32([[1], [2]]), np.array([[1.0], [2.0]]), [[1], [2]]):
        y = models.predict({"x": x}).outputs["y"]
        assert (y.dtype, y.tolist()) == (np.float32, [[3], [6]])
    for x in (np.array([[1e300]]), [["a"]], [[1], [2, 3]], np.zeros((2, 2)), [[None]]):
        with pytest.raises(errors.InvalidRequest, match="'x'"):
            models.predict({"x": x}, model="triple", version=1)


def test_calls_come_from_threads_and_from_a_running_loop(models):
    async def in_a_notebook():
        return [models.generate(text, max_new_tokens=4) for text in TEXTS]

    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda text: models.generate(text, max_new_tokens=4), TEXTS * 8))
    assert replies == asyncio.run(in_a_notebook()) * 8
    assert [model.name for model in models.models().models] == ["t5", "triple"]


@pytest.mark.parametrize("ending", ["returns", "is killed"])
def test_a_script_with_no_guard_exports_translates_and_leaves_no_process(tmp_path, store, ending):
    opening = f"models=[{str(checkpoint('t5'))!r}]" if ending == "returns" else repr(str(store))
    script = (
        f"import seqserve\nmodels = seqserve.open({opening})\nprint(len(models.translate('Hi.', 'de').translations))"
    )
    (tmp_path / "script.py").write_text(f"{script}\ninput()")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "script.py"], cwd=tmp_path, text=True, **pipes) as process:
        assert process.stdout.readline() == "1\n", process.stderr.read()
        workers = psutil.Process(process.pid).children(recursive=True)
        assert workers
        assert not psutil.Process(process.pid).net_connections("inet")
        if ending == "is killed":
            process.kill()
        assert process.communicate("\n") == ("", "")
    wait_for(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in workers))


def test_opening_and_connecting_say_what_is_wrong(tmp_path, server):
    with pytest.raises(errors.Unavailable, match="cannot be read"):
        seqserve.open(tmp_path / "absent")
    with pytest.raises(errors.InvalidRequest, match="workers"):
        seqserve.open(tmp_path, workers=0)
    with seqserve.connect(server.url) as models, pytest.raises(errors.Unauthenticated):
        models.models()
    with pytest.raises(errors.Unavailable, match="closed"):
        models.models()


def test_importing_the_package_imports_no_library():
    script = "import sys; before = set(sys.modules); import seqserve; print(*set(sys.modules) - before)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"seqserve"}


@pytest.mark.parametrize(
    ("typed", "request_kind", "arguments"),
    [
        (fields.TranslateFields, schema.TranslateRequest, {"text", "target", "stream"}),
        (fields.TranslateFileFields, files.TranslateFileRequest, {"file", "target", "existing", "memory", "stream"}),
        (fields.GenerateFields, schema.GenerateRequest, {"input", "stream"}),
        (fields.TranscribeFields, speech.TranscribeRequest, {"file", "stream"}),
        (fields.ScoreFields, schema.ScoreRequest, {"input", "target"}),
    ],
)
def test_every_field_of_a_route_is_typed(typed, request_kind, arguments):
    assert typing.get_type_hints(typed).keys() | arguments == request_kind.model_fields.keys()


def test_a_glossary_is_stored_used_and_deleted(models):
    made = models.create_glossary({"house": "Haus"}, name="Home", target="de")
    assert (models.glossaries().glossaries, models.glossary(made.id).dictionaries[0].entries) == (
        [made],
        {"house": "Haus"},
    )
    assert "Haus" in models.translate(TEXTS[0], "de", glossary=made.id, max_new_tokens=4).translations[0].text
    models.delete_glossary(made.id)
    with pytest.raises(errors.NotFound):
        models.glossary(made.id)
