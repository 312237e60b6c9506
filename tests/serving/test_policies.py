"""The decisions that need no process: what to load, who goes next, and how much of the machine is ours."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqserve.contracts.frames import Frames, frame
from seqserve.contracts.messages import Work
from seqserve.contracts.settings import Settings
from seqserve.store.config import ModelConfig
from seqserve.store.registry import File, StoredModel, StoredVersion, scan
from seqserve.supervisor import resources
from seqserve.supervisor.budget import Budget
from seqserve.supervisor.entry import Entry
from seqserve.supervisor.plan import Plan, plan
from seqserve.telemetry import gauges, system

NEW, OLD = "new", "old"  # digests: of the files in the store, and of what they were before
GIB = 2**30


def stored(numbers, size=0, name="model", **config):
    versions = {number: StoredVersion(number, Path(), (File("model.onnx", size),), NEW) for number in numbers}
    return StoredModel(name, versions, ModelConfig(**config))


@pytest.mark.parametrize(
    ("model", "running", "failed", "expected"),
    [
        (stored([1, 2, 10]), {}, {}, Plan(load=[10])),
        (stored([1, 2]), {1: NEW}, {}, Plan(load=[2])),
        (stored([1, 2]), {1: NEW, 2: NEW}, {}, Plan(drop=[1])),
        (stored([1, 2]), {}, {2: NEW}, Plan(load=[1])),
        (stored([1, 2]), {1: NEW}, {2: NEW}, Plan()),
        (stored([1, 2]), {1: NEW}, {2: OLD}, Plan(load=[2])),
        (stored([1, 2]), {2: OLD}, {}, Plan(load=[2])),
        (stored([1, 2]), {2: OLD}, {2: NEW}, Plan()),
        (stored([2]), {1: NEW}, {2: NEW}, Plan()),
        (stored([1, 2], versions=[1]), {2: NEW}, {1: NEW}, Plan()),
        (stored([1, 2], versions=[1]), {1: NEW, 2: NEW}, {}, Plan(drop=[2])),
        (stored([1, 2, 3], versions="all"), {3: NEW}, {2: NEW}, Plan(load=[1])),
        (stored([1, 2, 3], num_versions=2), {1: NEW, 2: NEW, 3: NEW}, {}, Plan(drop=[1])),
    ],
)
def test_the_plan_loads_before_it_drops_and_keeps_what_works(model, running, failed, expected):
    assert plan(model, running, failed) == expected


def test_a_version_changes_with_its_files_and_settings_but_not_with_comments_or_hidden_files(tmp_path):
    (version := tmp_path / "model" / "1").mkdir(parents=True)
    (tmp_path / "exporting" / ".partial").mkdir(parents=True)
    (tmp_path / "README.md").touch()

    def after_writing(path, text):
        path.write_text(text)
        [model] = scan(tmp_path).values()
        return model.versions[1].digest

    first = after_writing(version / "model.onnx", "a")
    assert after_writing(version.parent / "model.yaml", "# a comment\nversions: [1]") == first
    assert after_writing(version / ".DS_Store", "a") == first
    second = after_writing(version.parent / "model.yaml", "workers: 2")
    assert len({first, second, after_writing(version / "model.onnx", "ab")}) == 3


@given(st.lists(st.lists(st.integers(0, 2**40))), st.integers(1, 50))
def test_messages_survive_being_cut_anywhere(cancellations, size):
    sent = [Work(cancelled=each) for each in cancellations]
    data, frames = b"".join(map(frame, sent)), Frames(Work)
    assert [work for start in range(0, len(data), size) for work in frames.feed(data[start : start + size])] == sent


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/box", {"pod/cpu.max": "350000 100000", "pod/box/cpu.max": "max 100000", "pod/box/memory.max": "999"}),
        (
            "4:memory:/docker/unseen\n2:cpu,cpuacct:/docker/unseen",
            {
                "cpu/cpu.cfs_quota_us": "300000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "999",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_cores_and_memory_are_the_container_s(tmp_path, monkeypatch, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    assert resources.cores(tmp_path, tmp_path / "membership") == 3
    assert resources.memory_limit(tmp_path, tmp_path / "membership") == 999
    assert resources.cores(tmp_path / "absent", tmp_path / "absent") == 64


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ([{}], [8]),
        ([{}, {}, {}], [3, 3, 2]),
        ([{"workers": 6}, {}], [6, 2]),
        ([{"workers": 9}, {}], [9, 1]),
        ([{"threads": 2}, {}], [2, 4]),
        ([{"size": GIB}], [3]),
    ],
)
def test_cores_and_memory_are_divided_among_the_models(monkeypatch, models, expected):
    monkeypatch.setattr(resources, "memory_limit", lambda: 8 * GIB)
    entries = {str(i): Entry(stored([1], name=str(i), **each), True, pending=[1]) for i, each in enumerate(models)}
    budget = Budget(Settings(workers=8), entries)
    workers = [budget.workers(entry, entry.stored.versions[1]) for entry in entries.values()]
    orders = [budget.load(entry, entry.stored.versions[1]) for entry in entries.values()]
    assert workers == expected
    assert sum(count * order.state_bytes for count, order in zip(workers, orders, strict=True)) < 8 * GIB


def test_gpu_metrics_are_those_that_nvml_reports(monkeypatch):
    nvml = SimpleNamespace(
        NVMLError=OSError,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetMemoryInfo=lambda device: SimpleNamespace(used=10 + device, total=80),
        nvmlDeviceGetUtilizationRates=lambda device: SimpleNamespace(gpu=25),
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setattr(system, "_has_gpus", lambda: True)
    lines = gauges.render([], 1, True).decode().splitlines()
    assert 'seqserve_gpu_memory_used_bytes{gpu="1"} 11.0' in lines
    assert 'seqserve_gpu_utilization_ratio{gpu="0"} 0.25' in lines
