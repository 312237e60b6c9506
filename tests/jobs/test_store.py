"""Stored jobs, and the waiting around them, without a server."""

import asyncio
import errno
import os
import secrets
import time

import pytest

from seqserve.contracts.schema import ModelInfo, ModelRequest, VersionInfo
from seqserve.errors import NotFound, Overloaded, TooLarge, Unavailable
from seqserve.jobs import patience
from seqserve.store import claims, journal
from seqserve.store.jobs import JobFolder, Record, Status


def create(folder, size, tenant="shop"):
    id, record = secrets.token_hex(16).upper(), Record(task="generate", tenant=tenant, created=0)
    folder.create(id, record, {}, bytes(size), lambda path: Status())
    return id


def finish(folder, id, lifetime, size=40_000):
    folder.finish(id, Status(state="done", expires=time.time() + lifetime), lambda file: file.write(bytes(size)))


def batch(start, *names):
    return journal.Batch(start, [{"output": name} for name in names], [], 0, 0)


def test_jobs_count_against_the_limit_until_they_expire_or_have_been_fetched(tmp_path):
    folder = JobFolder(tmp_path, 120_000)
    with pytest.raises(TooLarge, match="--max-stored-bytes"):
        create(folder, 120_001)
    first, second = create(folder, 40_000), create(folder, 40_000)
    with pytest.raises(Overloaded, match="--max-stored-bytes"):
        create(folder, 40_000)
    with pytest.raises(TooLarge):
        finish(folder, first, 3600, 100_000)
    finish(folder, first, -1)
    with pytest.raises(NotFound):
        folder.status(first)
    finish(folder, second, 3600)
    folder.mark_fetched(second)
    assert folder.status(second).state == "done"
    assert [tmp_path / create(folder, 100_000)] == list(tmp_path.iterdir())


@pytest.mark.parametrize(("size", "max_jobs"), [(20_000, 5000), (0, 12)])
def test_tenants_that_store_all_they_can_leave_another_its_part(tmp_path, monkeypatch, size, max_jobs):
    monkeypatch.setattr("seqserve.store.jobs.MAX_JOBS", max_jobs)
    folder = JobFolder(tmp_path, 600_000, lambda: ["shop", "docs", "ops"])
    with pytest.raises(TooLarge):
        create(folder, 400_000)
    for tenant in ("shop", "docs"):
        with pytest.raises(Overloaded, match="your share"):
            for _ in range(30):
                create(folder, size, tenant)
    finish(folder, create(folder, 30_000, "ops"), 3600)
    assert folder.status(create(folder, 30_000, "ops")).state == "queued"


def test_a_full_disk_is_said_to_be_so_and_leaves_nothing(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(Unavailable, match=r"disk .* is full"):
        create(JobFolder(tmp_path, 100_000), 10)
    assert not any(tmp_path.iterdir())


def test_a_frozen_holder_loses_its_job_and_its_late_rows_come_out_once(tmp_path, monkeypatch):
    frozen, other = claims.Claimant().claim(tmp_path), claims.Claimant()
    journal.append(frozen.journal, batch(0, "a", "b"))
    assert other.claim(tmp_path) is None and frozen.renew()
    monkeypatch.setattr(claims, "STALE_AFTER_S", 0)
    taken = other.claim(tmp_path)
    journal.append(taken.journal, batch(2, "c", "d"))
    journal.append(frozen.journal, batch(2, "c"))
    frozen.journal.write(b'[3,[{"output":"torn"}],[],0,0]')
    assert (frozen.renew(), taken.renew()) == (False, True)
    assert [row["output"] for each in journal.read(claims.journals(tmp_path)) for row in each.results] == [*"abcd"]
    frozen.release()
    taken.release()


@pytest.mark.parametrize(
    ("error", "state", "is_waited_for"),
    [
        (Overloaded("A quota."), "ready", True),
        (Unavailable("It is loading."), "loading", True),
        (Unavailable("It failed to load: no weights"), "failed", False),
        (NotFound("No such model."), "ready", False),
    ],
)
def test_only_what_will_pass_is_waited_for(monkeypatch, error, state, is_waited_for):
    for name in ("_FIRST_PAUSE_S", "_OUTAGE_S", "_BROKEN_MODEL_S"):
        monkeypatch.setattr(patience, name, 0)
    errors = [error] * 50

    async def send(request):
        if errors:
            raise errors.pop()
        return "the reply"

    async def models():
        return [ModelInfo(name="m", state=state, versions=[VersionInfo(version="1", state=state, error="no weights")])]

    async def outcome():
        return await asyncio.gather(patience.Patient(send, models)(ModelRequest()), return_exceptions=True)

    assert asyncio.run(outcome()) == ["the reply" if is_waited_for else error]
