"""t5-small in int8 through HTTP with default settings, beside CTranslate2 at its best ones.

greedy, beams  every line in one request, beside CTranslate2 in process, with BLEU and peak memory
clients        64 clients that send a sentence each, beside CTranslate2 behind a batching server
single         one such client
"""

import argparse
from contextlib import aclosing, closing
from functools import partial
from pathlib import Path

import sacrebleu
import uvloop

from benchmarks import harness
from benchmarks.peers import processes
from benchmarks.peers.processes import Script, Settings
from seqserve.bench.http import HttpClient
from seqserve.bench.load import closed_loop

_BEAMS = {"greedy": 1, "beams": 4}
_CLIENTS = {"clients": (64, 600), "single": (1, 30)}  # and the lines that they send
_SAMPLE_ROWS = 256  # on which CTranslate2's settings are searched


class Comparison:
    def __init__(self, source: Path, references: Path) -> None:
        self._source, self._references = source, references
        self._store = harness.exported(harness.MODEL, "int8")
        self._files = {
            "model": harness.converted(harness.MODEL, "int8"),
            "tokenizer": max(self._store.glob("*/*/tokenizer.json")),
        }

    def bulk(self, beams: int, count: int | None) -> list[list[str]]:
        request = {"input": self._texts(count), "num_beams": beams, "early_stopping": beams > 1}
        settings = self._settings(beams)
        with harness.serving(self._store) as server:
            post = partial(harness.timed, lambda: server.http.post("/v1/generate", json=request, timeout=None))
            (seconds, reply), memory = harness.with_peak_memory(server.process.pid, post)
        ours = seconds, [each["text"] for each in reply.raise_for_status().json()["outputs"]], memory
        with closing(self._script(settings)) as script:
            answer, memory = harness.with_peak_memory(script.process.pid, partial(script.ask, request))
        sides = ours, (answer.seconds, answer.answers, memory)
        references = [harness.lines(self._references, count)]
        work = f"{'Greedy' if beams == 1 else f'Beam {beams}'}, {len(request['input']):,} lines in bulk"
        return [
            _rates(f"{work} (lines a second)", *(len(texts) / seconds for seconds, texts, _ in sides)),
            ["Their BLEU", *(f"{sacrebleu.corpus_bleu(texts, references).score:.2f}" for _, texts, _ in sides), ""],
            ["Peak memory (MB)", *(f"{memory / 1e6:,.0f}" for _, _, memory in sides), ""],
        ]

    def serving(self, clients: int, count: int) -> list[list[str]]:
        async def rate(url: str) -> float:
            async with aclosing(HttpClient(url)) as client:
                calls = [client.prepare("generate", {"input": [text]}) for text in self._texts(count)]
                await closed_loop(calls[: count // 10], clients)  # a warm-up
                result = await closed_loop(calls, clients)
            assert not result.failures, f"requests to {url} failed: {result.failures}"
            return result.requests_per_second

        with harness.serving(self._store) as server:
            ours = uvloop.run(rate(server.url))
        workers, threads = (1, harness.cores()) if clients == 1 else (harness.cores(), 1)
        arguments = *self._files.values(), workers, threads, max(clients // workers, 1)
        with processes.server("ctranslate2_server", *arguments, settings=self._settings(1)) as address:
            theirs = uvloop.run(rate(f"http://{address}"))
        work = "One client" if clients == 1 else f"{clients} clients"
        return [_rates(f"{work}, {count} lines (requests a second)", ours, theirs)]

    def _texts(self, count: int | None) -> list[str]:
        return [harness.PREFIX + line for line in harness.lines(self._source, count)]

    def _script(self, settings: Settings) -> Script:
        script = Script("generate", self._files | settings)
        script.ask({"input": ["Warm up."]})
        return script

    def _settings(self, beams: int) -> Settings:
        """The sample's lines are of like length, as in a large sorted set."""
        texts, cores = sorted(self._texts(None), key=len), harness.cores()
        request = {"input": texts[len(texts) // 2 :][: _SAMPLE_ROWS // beams], "num_beams": beams}

        def seconds(settings: Settings) -> float:
            with closing(self._script(settings)) as script:
                return script.ask(request).seconds

        choices = {"batch": [rows // beams for rows in (64, 32, 128)], "cores": [[cores, 1], [1, cores]]}
        return processes.best_settings(f"bulk-beams{beams}", choices | processes.CTRANSLATE2_SWITCHES, seconds)


def _rates(work: str, ours: float, theirs: float) -> list[str]:
    return [work, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="English text, one sentence a line, and at most 4,096 lines")
    parser.add_argument("references", type=Path, help="the same in German")
    parser.add_argument("--only", nargs="+", choices=[*_BEAMS, *_CLIENTS], default=[*_BEAMS, *_CLIENTS])
    parser.add_argument("--lines", type=int, help="for greedy search, evenly spread; by default all")
    parser.add_argument("--beam-lines", type=int, default=1000, help="the same for beam search")
    args = parser.parse_args()
    comparison, rows = Comparison(args.source, args.references), []
    for name in args.only:
        harness.note(name)
        if name in _BEAMS:
            rows += comparison.bulk(_BEAMS[name], args.lines if name == "greedy" else args.beam_lines)
        else:
            rows += comparison.serving(*_CLIENTS[name])
    harness.show(["Work", "seqserve", "CTranslate2", "Ratio"], rows)


if __name__ == "__main__":
    main()
