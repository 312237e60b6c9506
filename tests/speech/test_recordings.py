"""The real whisper-tiny on recorded speech, where SEQSERVE_TEST_DATA has some."""

import re
import subprocess
import wave
from difflib import SequenceMatcher

import numpy as np
import pytest

from seqserve.audio.decoding import Recording
from tests.support.media import Track, muxed
from tests.support.server import serve
from tests.support.whisper import encoded, exported, music, noise, reference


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
        yield (
            lambda file, **fields: (
                server.http.post("/v1/transcribe", files={"file": file}, data=fields).raise_for_status().json()
            )
        )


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


def words(text):
    return re.findall(r"\w+", text.lower().replace("mr.", "mister"))


def spoken(*parts):
    return encoded(np.concatenate(parts, dtype=np.float32))


@pytest.mark.parametrize("prompt", ["", "The ship is called Quillfeather."])
def test_noise_and_music_give_no_text(transcribe, prompt):
    reply = transcribe(spoken(noise(6, -58), music(8, seed=2), noise(6, -38)), prompt=prompt)
    assert (reply["text"], reply["language"]) == ("", None)
    [warning] = reply["warnings"]  # the tune could have been a song
    start, end = map(float, re.findall(r"00:00:([\d.]+)", warning))
    assert (start, end) == pytest.approx((6, 14), abs=1) and "`vad`" in warning


def test_speech_after_long_noise_has_its_language_its_time_and_its_last_word(transcribe, clips):
    reply = transcribe(spoken(noise(41, -52), clips[1][0]))
    assert (reply["language"], words(reply["text"])) == ("en", words(clips[1][1]))
    assert reply["segments"][0]["start"] == pytest.approx(41.1, abs=0.3) and not reply["warnings"]


def test_a_very_quiet_recording_keeps_its_opening(transcribe, clips):
    reply = transcribe(spoken(clips[2][0] / 1500, clips[1][0] / 1500))
    assert words(reply["text"]) == words(f"{clips[2][1]} {clips[1][1]}")


def test_quiet_speech_is_heard_beside_loud_speech_and_under_noise(transcribe, clips):
    [(loud, first), (quiet, second)] = clips[2], clips[1]
    found = words(transcribe(spoken(loud, np.zeros(32000), quiet / 1800))["text"])
    assert found == words(f"{first} {second}")
    covered = spoken(loud + noise(6, -28)[: len(loud)])
    assert transcribe(covered)["text"] == transcribe(covered, vad=False)["text"] != ""


@pytest.mark.parametrize("prompt", ["He was not an ill-disposed young man.", "Unless to be rather cold-hearted"])
def test_a_prompt_deletes_nothing_that_it_names(transcribe, clips, prompt):
    said = sorted(clips[1:3], key=lambda clip: words(clip[1])[0] != words(prompt)[0])
    reply = transcribe(spoken(*(samples for samples, _ in said)), prompt=prompt)
    assert (words(reply["text"]), reply["warnings"]) == (words(" ".join(text for _, text in said)), [])


def test_words_have_the_times_of_transformers(transcribe, clips):
    from transformers import pipeline

    model, processor = reference("whisper-tiny")
    parts = {"tokenizer": processor.tokenizer, "feature_extractor": processor.feature_extractor}
    recognise = pipeline("automatic-speech-recognition", model, **parts)
    samples = np.concatenate([clips[2][0], clips[1][0]])
    wanted = recognise(samples, return_timestamps="word", generate_kwargs={"language": "en", "num_beams": 1})["chunks"]
    found = [word for each in transcribe(encoded(samples), words=True)["segments"] for word in each["words"]]
    assert [word["text"].strip() for word in found] == [each["text"].strip() for each in wanted]
    errors = np.abs(np.array([(word["start"], word["end"]) for word in found]) - [each["timestamp"] for each in wanted])
    assert (errors.max(1) <= 0.1).mean() >= 0.9
    assert 0.6 < np.mean([word["probability"] for word in found]) < 1


def test_a_video_that_opens_with_music_gets_subtitles_in_step(transcribe, clips):
    """Its sound starts late too, and has a hole. A clip's first and last words are about 0.25 s from its edges."""
    [(first, _), (second, _)] = clips[0], clips[3]
    sounds = {2: np.concatenate([music(8, seed=5), first]), 23: np.concatenate([second, music(4, seed=6)])}
    cues = transcribe(muxed("matroska", [Track(sounds, "aac")], video_seconds=34), cues=True)["cues"]
    before, after = ([each for each in cues if (each["start"] > 20) == is_late] for is_late in (False, True))
    edges = [before[0]["start"], before[-1]["end"], after[0]["start"], after[-1]["end"]]
    assert edges == pytest.approx([10.2, 16.9, 23.2, 28.8], abs=0.6)
    assert (words(before[0]["text"])[0], words(before[-1]["text"])[-1], words(after[-1]["text"])[-1]) == (
        "and",
        "them",
        "was",
    )
    assert all(len(lines := each["text"].split("\n")) <= 2 and max(map(len, lines)) <= 42 for each in cues)


@pytest.mark.deployment
def test_each_language_is_written_as_itself(transcribe, clips):
    text = (
        "Buenos días, señoras y señores. Hoy vamos a hablar de la historia de nuestra ciudad. "
        "Los niños juegan en el parque, y sus padres toman café. Muchas gracias por su atención."
    )
    wav = subprocess.run(
        ["espeak-ng", "-v", "es", "-s", "150", "--stdout", text], capture_output=True, check=True
    ).stdout
    spanish = np.concatenate(list(Recording(wav, 16000, 60).read()))
    file, change = spoken(spanish, *(clips[number][0] for number in (2, 1, 3, 0))), len(spanish) / 16000
    segments = transcribe(file)["segments"]
    assert {(each["language"], each["start"] + each["end"] < 2 * change) for each in segments} == {
        ("es", True),
        ("en", False),
    }
    found = words("".join(each["text"] for each in segments))
    assert {"historia", "gracias", "unless", "selfish", "leisure"} <= set(found)
    assert {each["language"] for each in transcribe(file, language="en")["segments"]} == {"en"}
