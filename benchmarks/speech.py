"""Transcription: seqserve through HTTP with default settings, beside faster-whisper in process at its best ones.

Both sides get the same checkpoint, WAV files, precision, cores, language and beams, and write timestamps. One set
is the clips as they are. Another is long recordings, each the clips end to end in a shuffled order. In the third,
each of those clips is followed by as long a pause, of faint noise.
"""

import argparse
import io
import random
import re
import statistics
import time
import wave
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import harness

HEADER = ["Set", "Transcriber", "Times real time", "WER %", "Ratio", "Settings"]
_RATE = 16000
_SETS = ["clips", "long", "pauses"]


class Clip(NamedTuple):
    frames: bytes  # 16 bits, one channel
    text: str

    @property
    def seconds(self) -> float:
        return len(self.frames) / 2 / _RATE

    def wav(self) -> bytes:
        file = io.BytesIO()
        with wave.open(file, "wb") as writer:
            writer.setparams((1, 2, _RATE, 0, "NONE", ""))
            writer.writeframes(self.frames)
        return file.getvalue()


def read_clips(table: Path) -> list[Clip]:
    from faster_whisper import decode_audio

    rows = (line.split("\t") for line in harness.lines(table))
    return [Clip((decode_audio(table.parent / name) * 32768).astype("<i2").tobytes(), text) for name, text in rows]


def joined(clips: list[Clip], seconds: float, seed: int) -> Clip:
    chosen, shuffler = list[Clip](), random.Random(seed)
    while sum(each.seconds for each in chosen) < seconds:
        chosen += shuffler.sample(clips, len(clips))
    return Clip(b"".join(each.frames for each in chosen), " ".join(each.text for each in chosen))


def with_pause(clip: Clip) -> Clip:
    noise = np.random.default_rng(0).normal(0, 30, len(clip.frames) // 2)  # 60 dB below full scale
    return Clip(clip.frames + noise.astype("<i2").tobytes(), clip.text)


def word_error_rate(texts: list[str], clips: list[Clip]) -> float:
    def words(text: str) -> list[str]:
        return re.findall(r"[\w']+", text.lower().replace("mr.", "mister"))

    errors = 0
    for text, clip in zip(texts, clips, strict=True):
        costs = list(range(len(wanted := words(clip.text)) + 1))
        for word in words(text):
            before, costs = costs, [costs[0] + 1]
            for place, right in enumerate(wanted):
                costs.append(min(before[place] + (word != right), before[place + 1] + 1, costs[place] + 1))
        errors += costs[-1]
    return 100 * errors / sum(len(words(clip.text)) for clip in clips)


def timed(transcribe, callers: int, clips: list[Clip]) -> tuple[float, list[str]]:
    files = [clip.wav() for clip in clips]
    with ThreadPoolExecutor(callers) as threads:
        began = time.perf_counter()
        texts = list(threads.map(transcribe, files))
        return time.perf_counter() - began, texts


def with_seqserve(server, args, file: bytes) -> str:
    fields = {"language": args.language, "num_beams": args.beams, "words": args.words}
    return server.http.post("/v1/transcribe", data=fields, files={"file": file}).raise_for_status().json()["text"]


def faster_whisper_settings(args) -> dict[str, partial]:
    """Each way to use all the cores. All use its speech detector, and the batched pipeline cuts at pauses."""
    from faster_whisper import BatchedInferencePipeline, WhisperModel
    from huggingface_hub import hf_hub_download

    def transcribe(model, options: dict, file: bytes) -> str:
        shared = {"language": args.language, "beam_size": args.beams, "without_timestamps": False}
        shared |= {"word_timestamps": args.words}
        return "".join(each.text for each in model.transcribe(io.BytesIO(file), **shared, **options)[0])

    folder, cores, settings = harness.converted(args.model), harness.cores(), {}
    for name in ("tokenizer.json", "preprocessor_config.json"):
        found = Path(args.model, name) if Path(args.model).is_dir() else Path(hf_hub_download(args.model, name))
        (folder / name).write_bytes(found.read_bytes())
    for workers in sorted({1, cores}):
        model = WhisperModel(
            str(folder), compute_type=args.precision, num_workers=workers, cpu_threads=cores // workers
        )
        for name, way in {
            "sequential": partial(transcribe, model, {"condition_on_previous_text": False, "vad_filter": True}),
            "batches of 8": partial(transcribe, BatchedInferencePipeline(model), {"batch_size": 8}),
        }.items():
            settings[f"{workers} x {cores // workers} threads, {name}"] = partial(timed, way, workers)
    return settings


def compare(name: str, clips: list[Clip], sample: list[Clip], ours, settings: dict, runs: int) -> list[list[str]]:
    tried = {setting: run(sample)[0] for setting, run in settings.items()}
    print(*(f"  {seconds:6.2f} s  faster-whisper with {setting}" for setting, seconds in tried.items()), sep="\n")
    best = min(tried, key=tried.__getitem__)
    sides = {"seqserve": ours, "faster-whisper": settings[best]}
    rounds = [{side: run(clips) for side, run in sides.items()} for _ in range(runs)]
    seconds = {side: statistics.median(each[side][0] for each in rounds) for side in sides}
    return [
        [
            *(name, side, f"{sum(clip.seconds for clip in clips) / seconds[side]:.1f}"),
            *(f"{word_error_rate(texts, clips):.1f}", f"{seconds['faster-whisper'] / seconds[side]:.2f}"),
            "defaults" if side == "seqserve" else best,
        ]
        for side, (_, texts) in rounds[-1].items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transcripts", type=Path, help="lines of a sound file's name, a tab and what it says")
    parser.add_argument("--model", default="openai/whisper-tiny", help="a hub id or a checkpoint folder")
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--language", default="en")
    parser.add_argument("--beams", type=int, default=1)
    parser.add_argument("--sets", nargs="+", choices=_SETS, default=_SETS)
    parser.add_argument("--words", action="store_true", help="both sides also time each word")
    parser.add_argument(
        "--seconds", type=float, default=140, help="of speech in each long recording; there is one a core"
    )
    parser.add_argument("--runs", type=int, default=3, help="alternating runs; the median is reported")
    args = parser.parse_args()
    clips, cores = read_clips(args.transcripts), harness.cores()
    sets = {"clips": [clips * cores, clips[:1] * 2 * cores]}  # each with a sample for tuning
    for name, parts, seconds in (
        ("long", clips, args.seconds),
        ("pauses", [*map(with_pause, clips)], 2 * args.seconds),
    ):
        sets[name] = [[joined(parts, seconds / share, seed) for seed in range(cores)] for share in (1, 3)]
    settings = faster_whisper_settings(args)
    with harness.serving(harness.exported(args.model, args.precision)) as server:
        ours = partial(timed, partial(with_seqserve, server, args), 8 * cores)
        for run in (ours, *settings.values()):
            run(clips[:cores])
        rows = [row for name in args.sets for row in compare(name, *sets[name], ours, settings, args.runs)]
    harness.show(HEADER, rows)


if __name__ == "__main__":
    main()
