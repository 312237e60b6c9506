"""A short recording beside long ones."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import seqserve
from seqserve.audio import windows
from seqserve.contracts.messages import Loaded, Verified
from seqserve.tasks.transcribe.task import window_limit
from tests.serving.support import Faults
from tests.support import whisper
from tests.support.server import serve, wait_for
from tests.support.whisper import encoded, sound


def test_a_short_recording_is_prepared_while_long_ones_queue(tmp_path, monkeypatch):
    whisper.add_model(tmp_path)
    cut, began, may_go_on = windows.cut, threading.Event(), threading.Event()

    def held_up(pieces, *sizes):
        pieces = list(pieces)
        if sum(each.steps for each in pieces if each) > 50:
            began.set()
            may_go_on.wait(60)
        yield from cut(pieces, *sizes)

    monkeypatch.setattr(windows, "cut", held_up)
    long = encoded(np.tile(sound(2, seed=1), 9))  # over 1 MiB, so long at first sight
    with seqserve.open(tmp_path) as models, ThreadPoolExecutor(6) as threads:
        waiting = [threads.submit(models.transcribe, long, max_new_tokens=2) for _ in range(6)]
        try:
            assert began.wait(60)
            assert models.transcribe(encoded(sound(0.9, seed=2)), timeout=30).duration == 0.9
            assert not any(each.done() for each in waiting)
        finally:
            may_go_on.set()
        assert [each.result().duration for each in waiting] == [18] * 6


def test_a_window_that_never_ends_holds_up_no_short_recording_and_is_seen_as_a_hang(tmp_path):
    whisper.add_model(store := tmp_path / "store")
    faults, flags = Faults(tmp_path), ("--workers", "1", "--hang-timeout", "4")
    with faults.on("stuck"), serve(store, *flags, env=faults.env) as server, ThreadPoolExecutor(1) as thread:

        def transcribe(seconds):
            return server.http.post("/v1/transcribe", files={"file": encoded(sound(seconds))})

        [worker] = server.workers()
        long = thread.submit(transcribe, 5)
        wait_for(lambda: any(os.getpriority(os.PRIO_PROCESS, each.id) > worker.nice() for each in worker.threads()))
        time.sleep(1.2)  # a worker that is silent for so long in a step gets no more jobs
        assert transcribe(1).json()["duration"] == 1
        assert worker.is_running() and not long.done()
        assert "ran for over 4 s" in long.result().json()["error"]


def test_more_windows_are_prepared_ahead_for_workers_that_take_more_rows():
    def limit(capacity, devices=0, frontends=1):
        return window_limit(Loaded("onnx", [], Verified("all", ""), capacity, devices=devices), frontends)

    assert limit(64) == limit(1) == 24
    assert limit(1536, 1) >= 512
    assert limit(1536, 2, frontends=8) == limit(1536, 1, frontends=4) == limit(1536, 1) // 4
