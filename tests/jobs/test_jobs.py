"""/v1/jobs, in HTTP, gRPC and Python."""

import csv
import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import grpc
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqserve
from seqserve.errors import InvalidRequest, NotFound
from seqserve.v1 import inference_pb2 as pb
from seqserve.v1.inference_pb2_grpc import InferenceStub
from tests.jobs.support import OPTIONS, generated, jsonl, numbered, outputs, parsed
from tests.support import whisper
from tests.support.server import serve, wait_for


def result(models, task, content, name="in.jsonl", column=None, **options):
    job = models.wait_for_job(models.create_job(task, content, name=name, column=column, options=options).id, 100)
    assert job.state == "done", job.error
    return job, models.job_result(job.id)


def test_a_bad_row_gets_its_error_and_the_rest_go_on(server, models):
    rows = numbered(140)
    bad = jsonl([{"input": "x" * 20_001}, {"input": None}, {"input": 7}, {"input": "\ud800"}]) + b"{oops\n"
    before = server.metric("job_rows_total", outcome="failed")
    job, content = result(models, "generate", jsonl(rows[:70]) + bad + jsonl(rows[70:]), **OPTIONS)
    found = parsed(content)
    assert outputs(found[:70] + found[75:]) == generated(models, rows)
    assert list(found[0]) == ["id", "input", "output", "flags", "warnings", "error"]
    for row, words in zip(found[70:75], ["limit", "no value", "must hold text", "nicode", "Line 75"], strict=True):
        assert words in row["error"] and row["output"] is None
    assert (job.done, job.total, job.failed_rows, job.models) == (145, 145, 5, ["t5/1"])
    assert job.usage.output_tokens == models.generate([row["input"] for row in rows], **OPTIONS).usage.output_tokens
    assert server.metric("job_rows_total", outcome="failed") == before + 5
    assert models.job_result(job.id) == content


def test_parquet_keeps_its_types_and_a_column_named_like_a_result(models):
    table = pa.table({"day": [date(2024, 2, 1)] * 2, "output": pa.array([1, 2], pa.int8()), "x": [[1.0], [2.5]]})
    pq.write_table(table, file := io.BytesIO())
    job, content = result(models, "predict", file.getvalue(), "", "x", model="turn")
    found = pq.read_table(io.BytesIO(content))
    assert found.select([0, 1, 2]).equals(table.rename_columns(["day", "original_output", "x"]))
    assert found["output"].to_pylist() == [{"y": [[1.0]]}, {"y": [[2.5]]}]
    assert "original_output" in job.warnings[0]


@pytest.mark.parametrize(("model", "most_requests"), [("turn", 30), ("running", 99)])
def test_rows_of_tensors_share_a_request_only_where_that_changes_nothing(server, models, model, most_requests):
    cells = [[row, row + 1, 7] for row in range(70)] + [[0.5, row] for row in range(3)]
    before = server.metric("requests_total", model=model)
    job, content = result(models, "predict", jsonl({"x": x} for x in [["a"], *cells, [[1]]]), column="x", model=model)
    alone = [[[value] for value in cell] if model == "turn" else [cell] for cell in cells]
    assert [row["output"] for row in parsed(content)] == [None, *({"y": y} for y in alone), None]
    assert job.failed_rows == 2 and 0 < server.metric("requests_total", model=model) - before < most_requests


def test_score_takes_its_targets_from_a_column(models):
    _, content = result(models, "score", b"Input;Target\nHello.;Hallo.\n", "in.csv")
    [row] = csv.DictReader(io.StringIO(content.decode()))
    assert float(row["output"]) == pytest.approx(models.score("Hello.", "Hallo.").scores[0].log_prob)


def test_forecast_takes_series_as_rows_or_a_table_as_its_own_file(models):
    series = {"values": [3.0, 5.0], "timestamps": [date(2024, 2, 1), date(2024, 2, 2)]}
    pq.write_table(pa.table({"series": [series]}), file := io.BytesIO())
    [row] = pq.read_table(io.BytesIO(result(models, "forecast", file.getvalue(), "")[1])).to_pylist()
    _, content = result(models, "forecast_file", b"day,a,b\n2024-02-01,3,0\n2024-02-02,5,0\n", "in.csv", "a")
    for forecast in (row["output"], *json.loads(content)["forecasts"]):
        assert (forecast["values"], forecast["timestamps"]) == ([3, 5], ["2024-02-03", "2024-02-04"])


def test_a_task_runs_on_its_own_file(models):
    sound = whisper.encoded(whisper.sound())
    _, content = result(models, "transcribe", sound, "call.wav", **OPTIONS)
    assert json.loads(content)["text"] == models.transcribe(sound, **OPTIONS).text
    _, content = result(models, "translate_file", b"<p>Hello.</p>", "a.html", target="de", **OPTIONS)
    assert content == models.translate_file(b"<p>Hello.</p>", "de", name="a.html", **OPTIONS).content


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"task": "paint"}, "use one of translate"),
        ({"task": "translate"}, "'target' is missing"),
        ({"task": "generate", "options": '{"num_beam": 2}'}, "did you mean 'num_beams'"),
        ({"task": "generate", "column": "body"}, "'id', 'input'"),
    ],
)
def test_a_job_that_cannot_work_is_refused_at_once(server, fields, words):
    response = server.http.post("/v1/jobs", data=fields, files={"file": ("in.jsonl", jsonl(numbered(2)))})
    assert (response.status_code, words in response.json()["error"]) == (400, True)


def test_options_that_no_row_can_meet_fail_the_job(models):
    new = models.create_job("translate", jsonl(numbered(9)), column="input", options={"target": "ja"})
    job = models.wait_for_job(new.id, 100)
    assert (job.state, job.failed_rows, "en→de" in job.error) == ("failed", 0, True)
    with pytest.raises(InvalidRequest, match="en→de"):
        models.job_result(job.id)


def test_only_its_tenant_sees_a_job_and_deleting_it_ends_the_work(server, models, faults):
    with faults.on("slow"), seqserve.connect(server.url, "theirs") as theirs:
        job = models.create_job("generate", jsonl(numbered(500)), options={"min_new_tokens": 99, "max_new_tokens": 99})
        wait_for(lambda: server.metric("active_rows"), "the work to begin")
        for method in (theirs.job, theirs.job_result, theirs.delete_job):
            with pytest.raises(NotFound):
                method(job.id)
        assert (theirs.jobs().jobs, models.jobs().jobs[0].id) == ([], job.id)
        assert models.delete_job(job.id).state == "cancelled"
        wait_for(lambda: not server.metric("active_rows") + server.metric("jobs_running"), "the work to end")
    with pytest.raises(NotFound):
        models.job(job.id)


def test_only_its_tenant_sees_a_document(server):
    fields = {"target_lang": "DE"}
    handle = server.http.post("/v2/document", data=fields, files={"file": ("a.txt", "Hi.")}).json()
    path, key = f"/v2/document/{handle['document_id']}", {"document_key": handle["document_key"]}
    assert server.http.post(path, data=key).status_code == 200
    assert server.http.post(path, data=key, headers={"authorization": "Bearer theirs"}).status_code == 404


@pytest.mark.parametrize(
    ("path", "fields", "names"),
    [
        ("/v1/jobs", {"task": "generate", "options": json.dumps(OPTIONS)}, ["id"]),
        ("/v2/document", {"target_lang": "DE"}, ["document_id", "document_key"]),
        ("/translate_file", {"source": "en", "target": "de"}, ["translatedFileUrl"]),
    ],
)
def test_an_upload_that_is_sent_again_with_its_key_is_stored_once(server, path, fields, names):
    def upload(key, text="input\nHi.", tenant="ours"):
        headers = {"idempotency-key": key, "authorization": f"Bearer {tenant}"}
        reply = server.http.post(path, data=fields, files={"file": ("a.txt", text)}, headers=headers).json()
        if "id" in reply and tenant != "ours":
            server.http.delete(f"{path}/{reply['id']}", headers=headers)
        return tuple(reply[name] for name in names)

    with ThreadPoolExecutor() as threads:
        [first] = set(threads.map(upload, "aaa"))
    assert upload("a") == first
    assert first not in (upload("b"), upload("a", "input\nHo."), upload("a", tenant="theirs"))


def test_grpc_has_the_same_jobs(server, models):
    rows, key = numbered(3), [("authorization", "Bearer ours")]
    with grpc.insecure_channel(server.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        stub = InferenceStub(channel)
        new = pb.NewJob(task="generate", file=jsonl(rows), name="a.jsonl", options=json.dumps(OPTIONS))
        [id] = {stub.CreateJob(new, metadata=[*key, ("idempotency-key", "once")]).id for _ in range(2)}
        named = pb.JobId(id=id)
        wait_for(lambda: stub.GetJob(named, metadata=key).state == "done", "the job")
        first, *pieces = stub.GetJobResult(named, metadata=key)
        assert stub.ListJobs(pb.ListJobsRequest(), metadata=key).jobs[0].done == 3
        assert stub.DeleteJob(named, metadata=key).state == "done"
    assert first.name == "a.jsonl"
    assert outputs(parsed(b"".join(piece.content for piece in pieces))) == generated(models, rows)


def test_a_replica_goes_on_by_itself_where_a_killed_one_stopped(text_store, models, faults, tmp_path):
    rows, shared = numbered(700), ("--data-dir", str(tmp_path))
    with faults.on("slow"), serve(text_store, *shared, env=faults.env) as first:
        fields = {"task": "generate", "options": json.dumps(OPTIONS)}
        id = first.http.post("/v1/jobs", data=fields, files={"file": ("a.jsonl", jsonl(rows))}).json()["id"]
        wait_for(lambda: any(path.stat().st_size for path in tmp_path.glob("jobs/*/claim.*")), "a first batch")
        with faults.on("hold"), serve(text_store, *shared, env=faults.env, wait=False) as second:
            first.process.kill()
            first.process.wait()
            handle = second.http.post(
                "/v2/document", data={"target_lang": "DE"}, files={"file": ("a.txt", "Hi.")}
            ).json()

            def document():
                return second.http.post(f"/v2/document/{handle['document_id']}", data=handle).json()["status"]

            assert {document() for _ in range(10)} <= {"queued", "translating"}  # while the model loads
            faults.release("slow")
            faults.release("hold")
            wait_for(lambda: second.metric("jobs_total", state="done") == 2, "the job, which nobody asks after")
            assert second.metric("job_rows_total") < len(rows) and document() == "done"
            content = second.http.get(f"/v1/jobs/{id}/result").content
    assert outputs(parsed(content)) == generated(models, rows[:350]) + generated(models, rows[350:])


@pytest.mark.parametrize("task", ["translate_file", "transcribe"])
def test_a_job_on_one_file_goes_on_from_the_answers_that_are_kept(text_store, models, faults, tmp_path, task):
    def steps(server):
        return server.metric("batch_size_sum")

    whisper.add_model(store := shutil.copytree(text_store, tmp_path / "store"))
    if task == "transcribe":
        file, options = (
            ("a.wav", whisper.encoded(np.tile(whisper.sound(), 500))),
            OPTIONS | {"vad": False, "language": "en"},
        )
    else:
        file, options = ("a.txt", "".join(f"House {n} is here.\n\n" for n in range(1000))), OPTIONS | {"target": "de"}
    shared, fields = ("--data-dir", str(tmp_path), "--workers", "1"), {"task": task, "options": json.dumps(options)}

    def upload(server):
        return "/v1/jobs/" + server.http.post("/v1/jobs", data=fields, files={"file": file}).json()["id"]

    def result(server, path):
        wait_for(lambda: server.http.get(path).json()["state"] == "done", "the job")
        return server.http.get(f"{path}/result").content

    with faults.on("slow"), serve(store, *shared, env=faults.env) as first:
        path = upload(first)
        [journal] = wait_for(
            lambda: [each for each in tmp_path.glob("jobs/*/claim.*") if each.stat().st_size], "answers"
        )
        first.process.kill()
        first.process.wait()
    with journal.open("ab") as torn:
        torn.write(b"\x40\0\0\0\x92")
    with serve(store, *shared) as second:
        resumed, rest = result(second, path), steps(second)
        assert resumed == result(second, upload(second))
        assert 0 < rest < steps(second) - rest
