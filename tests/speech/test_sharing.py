"""A short recording beside long ones."""

import threading
from concurrent.futures import ThreadPoolExecutor

import seqserve
from seqserve.audio import windows
from tests.support import whisper
from tests.support.whisper import encoded, sound


def test_a_short_recording_is_prepared_while_long_ones_queue(tmp_path, monkeypatch):
    whisper.add_model(tmp_path)
    cut, began, may_go_on = windows.cut, threading.Event(), threading.Event()

    def held_up(pieces, *sizes):
        pieces = list(pieces)
        if sum(map(len, pieces)) > 16000:
            began.set()
            may_go_on.wait(60)
        yield from cut(pieces, *sizes)

    monkeypatch.setattr(windows, "cut", held_up)
    long = encoded(sound(40, seed=1))
    with seqserve.open(tmp_path) as models, ThreadPoolExecutor(6) as threads:
        waiting = [threads.submit(models.transcribe, long, max_new_tokens=2) for _ in range(6)]
        try:
            assert began.wait(60)
            assert models.transcribe(encoded(sound(0.9, seed=2)), timeout=30).duration == 0.9
            assert not any(each.done() for each in waiting)
        finally:
            may_go_on.set()
        assert [each.result().duration for each in waiting] == [40] * 6
