"""The public data from which every case makes an input of any size."""

import csv
import random
import wave
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks import harness

_ARTICLE_CHARACTERS = 1400  # which fit t5-small's 512 tokens, so that a peer needs no splitting


@dataclass(frozen=True)
class Inputs:
    english: Path
    german: Path
    clips: Path
    series: Path
    folder: Path  # for the files that are made of them

    def pairs(self, count: int) -> list[tuple[str, str]]:
        """No two alike, since seqserve would translate a repeat once. Any number of them has about the same length."""
        pairs = dict(zip(harness.lines(self.english), harness.lines(self.german), strict=True))
        return _spread(sorted(pairs.items(), key=lambda pair: len(pair[0])), count)

    def sentences(self, count: int) -> list[str]:
        return [english for english, _ in self.pairs(count)]

    def articles(self, count: int) -> list[str]:
        articles = [""]
        for line in harness.lines(self.english):
            if len(articles[-1]) + len(line) > _ARTICLE_CHARACTERS:
                articles.append("")
            articles[-1] = f"{articles[-1]} {line}".strip()
        return _spread(articles[:-1], count)

    def recording(self, seconds: int) -> Path:
        """Whole clips, in turn, until it is so long."""
        file = self.folder / f"{seconds}.wav"
        with wave.open(str(file), "wb") as recording:
            for path in cycle(sorted(self.clips.glob("*.wav"))):
                with wave.open(str(path)) as clip:
                    if not recording.tell():
                        recording.setparams(clip.getparams())
                    recording.writeframes(clip.readframes(clip.getnframes()))
                if recording.tell() >= seconds * recording.getframerate():
                    break
        return file

    def windows(self, count: int, steps: int) -> np.ndarray:
        """Of the table's last column, without its gaps."""
        with self.series.open() as file:
            values = [float(row[-1]) for row in islice(csv.reader(file), 1, None) if row[-1]]
        windows = np.lib.stride_tricks.sliding_window_view(values, steps)
        return windows[np.linspace(0, len(windows) - 1, count).astype(int)]

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text, encoding="utf-8")
        return self.folder / name


def _spread(items: list, count: int) -> list:
    """The middle one of each of `count` equal parts, shuffled."""
    assert count <= len(items), f"the text has only {len(items)} of the {count} inputs that are needed"
    chosen = [items[(2 * part + 1) * len(items) // (2 * count)] for part in range(count)]
    random.Random(0).shuffle(chosen)
    return chosen
