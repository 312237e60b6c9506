"""Ten times the text costs at most twelve times the work and memory, and no step of the work is long.

Calls and bytes can be counted, and a regular expression's own steps cannot: `benchmarks/growth.py` times those.
"""

import sys
import threading
import tracemalloc

import psutil
import pytest

from benchmarks import growth
from seqserve.text.splitting import blocks
from seqserve.text.splitting.spans import Protector
from tests.support.checkpoints import t5_small
from tests.support.server import wait_for


def cost(subject, text):
    """Calls, and the most bytes held."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    tracemalloc.start()
    sys.setprofile(count)
    try:
        subject(text)
    finally:
        sys.setprofile(None)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return calls, peak


def grows_too_fast(subject, pattern, length):
    subject(pattern.text(length))  # fills the caches
    short, long = (cost(subject, pattern.text(each)) for each in (length, 10 * length))
    return long[0] > 12 * short[0] + 20_000 or long[1] > 12 * short[1] + 200_000


def test_the_text_layer_grows_with_its_input():
    subjects = growth.text_subjects(t5_small("int8"))
    tried = [(name, pattern) for seed, name in enumerate(subjects) for pattern in growth.patterns(seed, 2)]
    assert [(name, pattern) for name, pattern in tried if grows_too_fast(subjects[name], pattern, 200)] == []


def test_every_format_grows_with_its_input():
    subjects = growth.format_subjects()
    tried = [(name, pattern) for seed, name in enumerate(subjects) for pattern in growth.patterns(seed, 3)]
    assert [(name, pattern) for name, pattern in tried if grows_too_fast(subjects[name], pattern, 200)] == []


def test_the_search_finds_what_is_quadratic():
    assert grows_too_fast(lambda text: [text[at:] for at in range(len(text))], growth.Pattern("", "a", ""), 400)


@pytest.mark.parametrize("unit", ["Hi\n", "1 ", "ab,", "東", "%s"])
def test_a_long_text_is_marked_a_window_at_a_time(pipeline, monkeypatch, unit):
    sizes, mark = [], Protector.mark
    monkeypatch.setattr(Protector, "mark", lambda self, marked: sizes.append(len(marked.text)) or mark(self, marked))
    text = unit * (20_000 // len(unit))
    assert "".join(map(str, pipeline.parts(text))) == text
    assert max(sizes) <= blocks.WINDOW_CHARS + len(unit)


def growth_of(server, send):
    process, ended = psutil.Process(server.process.pid), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not ended.wait(0.01):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    try:
        return send(), max(sizes) - sizes[0]
    finally:
        ended.set()


@pytest.mark.parametrize(
    "text", ["\ufdfa" * 999_000, "🇩🇪" * 100_000, "a" + "\u0301\u0316" * 400_000], ids=["ligature", "flags", "marks"]
)
def test_a_heavy_text_is_answered_or_refused_in_little_memory(server, text):
    server.http.post("/detect", json={"q": "The detector is loaded once."})
    requests = {
        "/v1/translate": ({"text": text, "target": "de"}, 200),
        "/translate": ({"q": text, "target": "de"}, 200),
        "/detect": ({"q": text}, 200),
        "/v1/generate": ({"input": text}, 413),
        "/v1/score": ({"input": "a", "target": text}, 413),
    }
    for path, (body, status) in requests.items():
        reply, grown = growth_of(server, lambda path=path, body=body: server.http.post(path, json=body))
        assert (reply.status_code, grown < 150e6) == (status, True), path
    reply = server.http.post("/v1/translate", json={"text": "a", "target": "de", "target_prefix": text})
    assert (reply.status_code, "32768 characters" in reply.json()["error"]) == (413, True)


def test_many_short_lines_are_split_only_as_far_as_they_are_translated_and_no_further_once_the_caller_leaves(server):
    server.http.post("/v1/translate", json={"text": "Hi", "target": "de"})
    ended = server.metric("requests_total", code="cancelled")
    counted = server.metric("input_tokens_total")

    def begin():
        with server.http.stream(
            "POST", "/v1/translate", json={"text": "Hi\n" * 300_000, "target": "de", "stream": True}
        ) as stream:
            return next(line for line in stream.iter_lines() if line.startswith("data"))

    first, grown = growth_of(server, begin)
    wait_for(lambda: server.metric("requests_total", code="cancelled") > ended, "the request to end")
    assert ("Hallo" in first, grown < 50e6, server.metric("input_tokens_total") - counted < 300_000) == (True,) * 3
