"""Transcription's speed and word error rate: seqserve through HTTP with default settings, beside faster-whisper in
process at its best ones, and beside another release of seqserve if one is given.

All get the same checkpoint in int8, WAV files, cores and language, search greedily and write timestamps. A recording
is the clips end to end in a shuffled order: as they are, each followed by as long a pause, quiet, or under noise.
"""

import argparse
import io
import os
import random
import re
import subprocess
import sys
import time
import wave
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from faster_whisper import BatchedInferencePipeline, WhisperModel, decode_audio
from huggingface_hub import hf_hub_download

from benchmarks import harness
from benchmarks.server import Server, serve

MODEL = "openai/whisper-tiny"
_RATE_HZ = 16000
_SPEECH_S = 140  # at least, in each recording
_KINDS = {  # what becomes of a clip, given noise of its length and of unit power
    "solid": lambda clip, noise: clip,
    "half pauses": lambda clip, noise: np.concatenate([clip, noise * 10 ** (-60 / 20)]),
    "40 dB down": lambda clip, noise: clip * 10 ** (-40 / 20),
    "noise 10 dB below": lambda clip, noise: clip + noise * clip.std() * 10 ** (-10 / 20),
}

Transcribe = Callable[[bytes], str]


class Recording(NamedTuple):
    wav: bytes
    seconds: float
    text: str


def joined(clips: list[tuple[np.ndarray, str]], kind: str, seed: int, seconds: float = _SPEECH_S) -> Recording:
    chosen, shuffler, noise = [], random.Random(seed), np.random.default_rng(seed)
    while sum(len(clip) for clip, _ in chosen) < seconds * _RATE_HZ:
        chosen += shuffler.sample(clips, len(clips))
    samples = np.concatenate([_KINDS[kind](clip, noise.normal(size=len(clip))) for clip, _ in chosen])
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, _RATE_HZ, 0, "NONE", ""))
        writer.writeframes(np.rint(samples * 32768).clip(-32768, 32767).astype("<i2").tobytes())
    return Recording(file.getvalue(), len(samples) / _RATE_HZ, " ".join(text for _, text in chosen))


def word_error_rate(transcribe: Transcribe, recordings: list[Recording]) -> float:
    def words(text: str) -> list[str]:
        return re.findall(r"[\w']+", text.lower().replace("mr.", "mister"))

    errors = 0
    for text, recording in zip(transcribed(transcribe, recordings), recordings, strict=True):
        costs = list(range(len(wanted := words(recording.text)) + 1))
        for word in words(text):
            before, costs = costs, [costs[0] + 1]
            for place, right in enumerate(wanted):
                costs.append(min(before[place] + (word != right), before[place + 1] + 1, costs[place] + 1))
        errors += costs[-1]
    return 100 * errors / sum(len(words(each.text)) for each in recordings)


def transcribed(transcribe: Transcribe, recordings: list[Recording]) -> list[str]:
    with ThreadPoolExecutor(harness.cores()) as threads:
        return list(threads.map(transcribe, [each.wav for each in recordings]))


def times_real_time(transcribe: Transcribe, recordings: list[Recording]) -> float:
    began = time.perf_counter()
    transcribed(transcribe, recordings)
    return sum(each.seconds for each in recordings) / (time.perf_counter() - began)


def with_seqserve(server: Server, wav: bytes) -> str:
    reply = server.http.post("/v1/transcribe", data={"language": "en"}, files={"file": wav})
    return reply.raise_for_status().json()["text"]


def serving_release(source: str) -> AbstractContextManager[Server]:
    """With its own export, since it may not read a later one."""
    store, variables = harness.WORK / "whisper-baseline", {"PYTHONPATH": source}
    command = [sys.executable, "-m", "seqserve", "export", MODEL, "--store", store, "--precision", "int8"]
    subprocess.run(command, env=os.environ | variables, check=True, stdout=subprocess.DEVNULL)
    return serve(store, env=variables)


def best_faster_whisper(sample: list[Recording]) -> Transcribe:
    """Of the ways to use all the cores. Each uses its speech detector."""

    def transcribe(model, options: dict, wav: bytes) -> str:
        segments, _ = model.transcribe(io.BytesIO(wav), language="en", beam_size=1, without_timestamps=False, **options)
        return "".join(each.text for each in segments)

    folder, cores, ways = harness.converted(MODEL), harness.cores(), {}
    for name in ("tokenizer.json", "preprocessor_config.json"):
        (folder / name).write_bytes(Path(hf_hub_download(MODEL, name)).read_bytes())
    for workers in sorted({1, cores}):
        model = WhisperModel(str(folder), compute_type="int8", num_workers=workers, cpu_threads=cores // workers)
        sequential = partial(transcribe, model, {"condition_on_previous_text": False, "vad_filter": True})
        sequential(sample[0].wav)
        name = f"{workers} x {cores // workers} threads"
        ways[f"{name}, sequential"] = sequential
        ways[f"{name}, batches of 8"] = partial(transcribe, BatchedInferencePipeline(model), {"batch_size": 8})
    speeds = {name: times_real_time(way, sample) for name, way in ways.items()}
    print(*(f"{speed:6.1f} times real time: faster-whisper, {name}" for name, speed in speeds.items()), sep="\n")
    return ways[max(speeds, key=speeds.__getitem__)]


def show_speeds(clips: list, sides: dict[str, Transcribe], runs: int) -> None:
    seeds, rows = range(harness.cores()), []
    sample = [joined(clips, "half pauses", seed, _SPEECH_S / 3) for seed in seeds]
    for transcribe in sides.values():
        transcribed(transcribe, sample)
    sides = sides | {"faster-whisper": best_faster_whisper(sample)}
    for kind in ("half pauses", "solid"):
        recordings = [joined(clips, kind, seed) for seed in seeds]
        speeds = harness.alternate(
            runs, {name: partial(times_real_time, way, recordings) for name, way in sides.items()}
        )
        rows += [[kind, name, f"{speed:.1f}", f"{speeds['seqserve'] / speed:.2f}"] for name, speed in speeds.items()]
    harness.show(["Sound", "Transcriber", "Times real time", "seqserve's ratio to it"], rows)


def show_errors(clips: list, sides: dict[str, Transcribe], runs: int) -> None:
    rows = []
    for kind in _KINDS:
        recordings = [joined(clips, kind, seed) for seed in range(runs)]
        rows.append([kind, *(f"{word_error_rate(way, recordings):.2f}" for way in sides.values())])
    harness.show(["Sound", *(f"{name}, WER %" for name in sides)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["speed", "errors"])
    parser.add_argument("transcripts", type=Path, help="lines of a sound file's name, a tab and what it says")
    parser.add_argument("--baseline", help="the `service` folder of another release, with its operators built")
    parser.add_argument("--runs", type=int, default=3, help="alternating runs for speed, and recordings for errors")
    args = parser.parse_args()
    rows = (line.split("\t") for line in harness.lines(args.transcripts))
    clips = [(decode_audio(args.transcripts.parent / name), text) for name, text in rows]
    with ExitStack() as servers:
        sides = {"seqserve": partial(with_seqserve, servers.enter_context(serve(harness.exported(MODEL, "int8"))))}
        if args.baseline:
            sides["baseline"] = partial(with_seqserve, servers.enter_context(serving_release(args.baseline)))
        (show_speeds if args.measure == "speed" else show_errors)(clips, sides, args.runs)


if __name__ == "__main__":
    main()
