"""The real whisper-tiny on recorded speech, where SEQSERVE_TEST_DATA has some."""

import re
import wave
from difflib import SequenceMatcher

import numpy as np
import pytest

from tests.support.server import serve
from tests.support.whisper import encoded, exported, reference


@pytest.fixture(scope="module")
def clips(shared_data):
    folder, found = shared_data / "data" / "speech", []
    for name, text in (line.split("\t") for line in (folder / "transcripts.tsv").read_text().splitlines()):
        with wave.open(str(folder / name)) as file:
            found.append((np.frombuffer(file.readframes(-1), np.int16) / np.float32(32768), text))
    return found


@pytest.fixture(scope="module")
def transcribe(shared_data):
    with serve(exported("whisper-tiny").parents[1]) as server:
        yield lambda file: server.http.post("/v1/transcribe", files={"file": file}).raise_for_status().json()


def test_the_tokens_are_those_of_transformers(transcribe, clips):
    model, processor = reference("whisper-tiny")
    for samples, _ in clips:
        features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
        wanted = model.generate(features, return_timestamps=True, language="en")[0].tolist()
        reply = transcribe(encoded(samples))
        assert [token for segment in reply["segments"] for token in segment["token_ids"]] == wanted
        assert (reply["language"], reply["text"]) == ("en", processor.decode(wanted, skip_special_tokens=True).strip())


def test_no_word_is_lost_or_doubled_where_windows_meet(transcribe, clips):
    chosen = [clips[number] for number in (0, 1, 2, 3, 4, 2, 0, 4, 3, 1, 0, 2, 1)]
    samples = np.concatenate([samples[2400:-2400] for samples, _ in chosen])  # without their pauses
    reply = transcribe(encoded(samples, "mp3", "libmp3lame"))
    said = " ".join(text for _, text in chosen).replace("more a amiable", "more amiable").split()
    written = re.findall(r"\w+", reply["text"].lower().replace("mr.", "mister"))
    changes = [change for change, *_ in SequenceMatcher(None, said, written, autojunk=False).get_opcodes()]
    assert set(changes) <= {"equal", "replace"} and changes.count("replace") < 8 and abs(len(written) - len(said)) < 3
    assert reply["duration"] > 60 and not reply["warnings"]


@pytest.mark.parametrize("level", [0.001, 0.01])
def test_the_noise_of_a_room_gives_no_text(transcribe, level):
    assert transcribe(encoded(np.random.default_rng(0).normal(0, level, 80000).astype(np.float32)))["text"] == ""
