"""`transcribe` through a real server: tiny checkpoints against transformers, beside a text model."""

import io
import json

import grpc
import numpy as np
import pytest

import seqserve
from seqserve.v1 import inference_pb2 as pb
from seqserve.v1.inference_pb2_grpc import InferenceStub
from tests.support import checkpoints, warm, whisper
from tests.support.server import serve, wait_for
from tests.support.whisper import encoded, reference, sound, tones

SOUND = sound(1.9, seed=3)
LONG = np.concatenate([part for seed in range(12) for part in (sound(1.4, seed), np.zeros(4800, np.float32))])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    whisper.add_model(store)
    whisper.add_model(store, "whisper.en")
    whisper.add_model(store, name="static")
    (store / "static" / "model.yaml").write_text("engine: static\nworkers: 1\n")
    older = json.loads((path := store / "whisper.en" / "1" / "manifest.json").read_text())
    path.write_text(json.dumps({name: value for name, value in older.items() if name != "alignment"}))
    checkpoints.add_model(store, "t5")
    with serve(store, "--max-audio-seconds", "900", "--max-audio-bytes", "2MiB", "--workers", "3") as running:
        yield running


def post(server, samples=SOUND, file=None, **fields):
    files = {"file": ("a.wav", encoded(samples) if file is None else file)}
    return server.http.post("/v1/transcribe", files=files, data={"model": "whisper"} | fields)


def their_tokens(kind, prompt=None, **options):
    """Of one pass over the sound: the language, and what follows the prompt."""
    model, processor = reference(kind)
    if prompt:
        options["prompt_ids"] = processor.get_prompt_ids(prompt, return_tensors="pt")
    features = processor(SOUND, sampling_rate=16000, return_tensors="pt").input_features
    row = model.generate(features, force_unique_generate_call=True, max_new_tokens=20, **options)[0].tolist()
    row = row[row.index(model.config.decoder_start_token_id) :]
    written = row[row.index(model.generation_config.no_timestamps_token_id) + 1 :]
    language = processor.tokenizer.convert_ids_to_tokens(row[1]).strip("<|>") if kind == "whisper" else "en"
    return language, [token for token in written if token != model.config.eos_token_id]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("whisper", {}),
        ("whisper", {"language": "French", "task": "translate"}),
        ("whisper", {"prompt": "Where is the station?"}),
        ("whisper", {"language": "de", "num_beams": 3, "prompt": "Hello!"}),
        ("whisper.en", {"prompt": "Hello!"}),
    ],
)
def test_languages_tasks_and_prompts_give_the_tokens_of_transformers(server, kind, options):
    reply = post(server, model=kind, timestamps=False, max_new_tokens=20, **options).json()
    [segment] = reply["segments"]
    assert (reply["language"], segment["token_ids"]) == their_tokens(kind, **options)
    assert (segment["start"], segment["end"], reply["duration"]) == (0, 1.9, 1.9)


def test_a_long_recording_streams_the_segments_of_its_reply_in_order(server):
    reply = post(server, LONG).json()
    times = [time for each in reply["segments"] for time in (each["start"], each["end"])]
    assert times == sorted(times) and times[-1] > 18 and reply["duration"] == 20.4
    assert reply["text"] == "".join(each["text"] for each in reply["segments"])
    events = [each.split("\ndata: ") for each in post(server, LONG, stream=True).text.split("\n\n")[:-1]]
    assert [name for name, _ in events] == ["event: delta"] * len(reply["segments"]) + ["event: result"]
    assert [json.loads(data) for _, data in events] == [*(each | {"index": 0} for each in reply["segments"]), reply]


def test_both_engines_time_words_that_add_up_to_the_same_segments(server):
    plain, timed, static = (
        post(server, **each).json() for each in ({}, {"words": True}, {"words": True, "model": "static"})
    )
    assert [each["words"] for each in plain["segments"]] == [[]] * len(timed["segments"])
    assert ["".join(word["text"] for word in each["words"]) for each in timed["segments"]] == [
        each["text"] for each in plain["segments"]
    ]
    ours, others = (
        [time for each in reply["segments"] for word in each["words"] for time in (word["start"], word["end"])]
        for reply in (timed, static)
    )
    assert ours == others == sorted(ours) and 0 <= ours[0] < ours[-1] <= 1.9


def test_an_older_export_still_gives_subtitles(server):
    reply = post(server, model="whisper.en", cues=True).json()
    assert reply["cues"][0]["start"] == reply["segments"][0]["start"]


def test_grpc_answers_as_http_does(server):
    wanted = post(server, LONG, language="de").json()
    request = pb.TranscribeRequest(model="whisper", file=encoded(LONG), language="de-AT")
    with grpc.insecure_channel(server.grpc_address) as channel:
        reply = InferenceStub(channel).Transcribe(request)
        *deltas, last = InferenceStub(channel).TranscribeStream(request)
    assert [each.token_ids for each in reply.segments] == [each["token_ids"] for each in wanted["segments"]]
    assert [each.delta for each in deltas] == list(reply.segments) and last.result == reply


def test_python_takes_a_path_bytes_or_an_open_file(server, tmp_path):
    (path := tmp_path / "talk.wav").write_bytes(encoded(LONG))
    wanted = post(server, LONG, timestamps=False).json()
    with seqserve.connect(server.url) as models:
        for file in (path, path.read_bytes(), io.BytesIO(path.read_bytes())):
            assert models.transcribe(file, model="whisper", timestamps=False).model_dump() == wanted
        *deltas, reply = models.stream(file=str(path), model="whisper", timestamps=False)
        assert "".join(each.text for each in deltas) == reply.text == wanted["text"]
        with pytest.raises(seqserve.errors.InvalidRequest, match=r"Cannot read .*absent"):
            models.transcribe(tmp_path / "absent.wav")


def test_the_command_writes_what_the_name_of_its_output_says(server, tmp_path):
    (path := tmp_path / "talk.wav").write_bytes(encoded(SOUND))
    wanted = post(server).json()
    lines = [" ".join(each["text"].split()) for each in wanted["segments"]]
    whisper.add_model(tmp_path / "store")
    remote = ["transcribe", path, "--url", server.url, "--model", "whisper"]
    assert warm.run(*remote).stdout.split("\n")[:-1] == lines
    warm.run(*remote, "--output", tmp_path / "talk.SRT")
    assert (
        (tmp_path / "talk.SRT")
        .read_text()
        .startswith(f"1\n00:00:0{post(server, cues=True).json()['cues'][0]['start']:.3f}".replace(".", ","))
    )
    warm.run("transcribe", path, "--model-store", tmp_path / "store", "-o", tmp_path / "talk.json")
    assert json.loads((tmp_path / "talk.json").read_text()) == wanted
    assert "--format" in warm.run(*remote, "-o", path).stderr


@pytest.mark.parametrize(
    ("samples", "fields"),
    [(np.zeros(320000, np.float32), {"vad": False}), (whisper.noise(20, -45), {"prompt": "Hello!"})],
    ids=["silence", "noise"],
)
def test_what_is_not_speech_gives_no_text_and_takes_no_worker(server, samples, fields):
    reply = post(server, samples, **fields).json()
    assert (reply["text"], reply["segments"], reply["language"], reply["duration"]) == ("", [], None, 20)
    assert reply["usage"] == {"input_tokens": 0, "output_tokens": 0}


def test_without_the_detector_any_sound_is_decoded(server):
    assert post(server, whisper.noise(1, -45), vad=False).json()["text"]


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"file": b"not sound"}, 400, "not a sound file"),
        ({"file": b"not sound", "stream": True}, 400, "not a sound file"),
        ({"file": bytes(3 << 20)}, 413, "limit of 2.0MiB"),
        ({"file": encoded(np.zeros(910_000, np.float32), "flac", "flac", 1000)}, 413, "limit of 900 seconds"),
        ({"language": "tlh"}, 400, "does not know the language 'tlh'"),
        ({"model": "whisper.en", "language": "de"}, 400, "it has en"),
        ({"model": "whisper.en", "task": "translate"}, 400, "cannot translate"),
        ({"model": "whisper.en", "words": True}, 400, "seqserve export --force"),
        ({"prompt": "<|de|>"}, 400, "own tokens"),
        ({"target_prefix": "a"}, 400, "target_prefix"),
        ({"model": "t5"}, 400, "takes text, not sound"),
        ({"model": ""}, 400, "whisper, whisper.en"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_done_is_refused_with_its_cause(server, fields, status, words):
    response = post(server, **fields)
    assert (response.status_code, words in response.json()["error"]) == (status, True), response.text


def test_text_requests_pass_speech_models_by(server):
    assert server.http.post("/v1/generate", json={"input": "Hello!"}).json()["model"] == "t5"
    refusal = server.http.post("/v1/generate", json={"model": "whisper", "input": "Hello!"})
    assert "takes sound, not text; use transcribe" in refusal.json()["error"]
    assert server.http.get("/v1/models/whisper").json()["kind"] == "speech"


def test_the_work_ends_when_the_caller_leaves(server):
    file = encoded(np.tile(tones(2, rate=1000), 440), "wav", "pcm_u8", 1000)
    before = server.metric("requests_total", method="transcribe", code="cancelled")
    fields = {"model": "whisper", "stream": True, "vad": False}
    with server.http.stream("POST", "/v1/transcribe", files={"file": file}, data=fields) as response:
        next(response.iter_lines())
    wait_for(lambda: server.metric("requests_total", method="transcribe", code="cancelled") > before)
    wait_for(lambda: not server.metric("queue_depth") + server.metric("active_rows"))
