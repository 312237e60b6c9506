"""Our own HTTP routes. The German and French are what transformers gives for t5-small."""

import json
import socket
import time

import pytest

from tests.support.server import wait_for

HOUSE, HAUS = "The house is wonderful.", "Das Haus ist wunderbar."
PROMPT = f"translate English to German: {HOUSE}"
ENDLESS = {"model": "t5-small", "input": [PROMPT] * 100, "min_new_tokens": 500, "max_new_tokens": 500}


def events(server, path, **body):
    with server.http.stream("POST", path, json=body | {"stream": True}) as response:
        assert response.status_code == 200
        assert response.headers["content-type"].startswith("text/event-stream")
        lines = [line.split(": ", 1)[1] for line in response.iter_lines() if line]
    return [(name, json.loads(data)) for name, data in zip(lines[::2], lines[1::2], strict=True)]


def connect(server, receive_buffer=None):
    connection = socket.socket()
    if receive_buffer:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    connection.settimeout(60)
    connection.connect((server.http.base_url.host, server.http.base_url.port))
    return connection


def request_bytes(path, body, headers=""):
    data = json.dumps(body).encode()
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {len(data)}\r\n\r\n".encode() + data


def logged(server, identifier):
    return wait_for(lambda: [line for line in server.events("request") if line["request_id"] == identifier])


def test_translate_answers_with_a_list_and_says_which_model_did_it(server):
    reply = server.http.post("/v1/translate", json={"text": HOUSE, "target": "de"}).json()
    [translation] = reply["translations"]
    assert (reply["model"], reply["version"]) == ("t5-small", "1")
    assert translation.items() >= {"text": HAUS, "source": "en", "finish_reason": "stop", "warnings": []}.items()
    assert reply["usage"] == {"input_tokens": 11, "output_tokens": 6}


def test_generate_and_score_agree(server):
    body = {"model": "t5-small", "input": PROMPT}
    [output] = server.http.post("/v1/generate", json=body | {"scores": True}).json()["outputs"]
    [score] = server.http.post("/v1/score", json=body | {"target": HAUS}).json()["scores"]
    assert (output["text"], output["token_ids"]) == (HAUS, [644, 4598, 229, 19250, 5, 1])
    assert output["score"] == pytest.approx(score["log_prob"] / 6, abs=1e-3)
    assert server.http.post("/v1/generate", json=body).json()["outputs"][0]["score"] is None


def test_a_stream_is_deltas_that_add_up_and_then_one_result(server):
    inputs = [PROMPT, f"translate English to French: {HOUSE}"]
    *deltas, (last, result) = events(server, "/v1/generate", model="t5-small", input=inputs)
    assert ({name for name, _ in deltas}, last) == ({"delta"}, "result")
    assert len(deltas) > 4
    texts = ["".join(delta["text"] for _, delta in deltas if delta["index"] == index) for index in range(2)]
    assert texts == [output["text"] for output in result["outputs"]] == [HAUS, "La maison est merveilleuse."]


def test_unicode_line_separators_do_not_break_an_event(server):
    *deltas, (_, result) = events(server, "/v1/translate", text=f"{HOUSE}\u2028{HOUSE}\x85", target="de")
    assert "".join(delta["text"] for _, delta in deltas) == result["translations"][0]["text"]
    assert result["translations"][0]["text"] == f"{HAUS}\u2028{HAUS}\x85"


def test_a_stream_that_cannot_start_is_a_status_and_one_that_fails_later_ends_with_an_error_event(server):
    assert server.http.post("/v1/generate", json={"model": "absent", "input": "a", "stream": True}).status_code == 404
    *deltas, (last, error) = events(server, "/v1/generate", **ENDLESS | {"input": [PROMPT]}, timeout=0.05)
    assert {name for name, _ in deltas} <= {"delta"}
    assert (last, error["code"]) == ("error", "deadline_exceeded")


def test_predict_takes_and_gives_nested_lists_in_valid_json(server):
    body = '{"model": "add", "inputs": {"a": [[1, 2.5, "Infinity", NaN]], "b": [[3, 4, "Infinity", 0]]}}'
    reply = server.http.post("/v1/predict", content=body).text
    assert json.loads(reply, parse_constant=pytest.fail) == {
        "model": "add",
        "version": "1",
        "outputs": {"sum": [[4, 6.5, "Infinity", "NaN"]], "difference": [[-2, -1.5, "NaN", "NaN"]]},
    }


def test_a_large_prediction_is_whole(server):
    rows = [[float(row + column) for column in range(500)] for row in range(200)]
    reply = server.http.post("/v1/predict", json={"model": "add", "inputs": {"a": rows, "b": rows}}).json()
    assert reply["outputs"]["sum"] == [[2 * value for value in row] for row in rows]


@pytest.mark.parametrize(
    ("path", "body", "status", "code", "words"),
    [
        ("translate", {"txt": "a", "target": "de"}, 400, "invalid_request", "'txt' is unknown; did you mean 'text'"),
        ("translate", {"text": "a"}, 400, "invalid_request", "'target' is missing"),
        ("translate", {"text": [], "target": "de"}, 400, "invalid_request", "'text' is an empty list"),
        ("translate", {"text": 5, "target": "de"}, 400, "invalid_request", "string or a valid list"),
        ("translate", {"text": ["a", 5], "target": "de"}, 400, "invalid_request", "'text.1' must be a valid string."),
        ("translate", {"text": "a", "target": "de", "split": "x"}, 400, "invalid_request", "'paragraphs' or 'none'"),
        ("translate", {"text": "a", "target": "ja"}, 400, "invalid_request", "en→de"),
        ("translate", ["a"], 400, "invalid_request", "JSON object"),
        ("translate", {"text": ["a"] * 4097, "target": "de"}, 413, "too_large", "4096"),
        ("translate", {"text": "a" * 1_000_001, "target": "de"}, 413, "too_large", "1000000"),
        ("generate", {"model": "tiny", "input": "a", "num_beams": 0}, 400, "invalid_request", "or equal to 1"),
        ("generate", {"model": "tiny", "input": "a", "num_beams": True}, 400, "invalid_request", "integer"),
        ("generate", {"model": "tiny", "input": "a", "num_beams": 17}, 400, "invalid_request", "16"),
        ("generate", {"model": "absent", "input": "a"}, 404, "not_found", "absent"),
        ("generate", {"model": "../tiny", "input": "a"}, 404, "not_found", "../tiny"),
        ("generate", {"model": "tiny", "version": "../../add/1", "input": "a"}, 404, "not_found", "version"),
        ("generate", {"model": "broken", "input": "a"}, 503, "unavailable", "wokers"),
        ("generate", ENDLESS | {"timeout": 0.05}, 504, "deadline_exceeded", "timeout"),
        ("predict", {"model": "add", "inputs": {"a": [[1]]}}, 400, "invalid_request", "b: FP32 [-1, -1]"),
    ],
)
def test_an_error_has_its_status_and_code_and_names_its_cause(server, path, body, status, code, words):
    response = server.http.post(f"/v1/{path}", json=body)
    assert (response.status_code, response.json()["code"]) == (status, code)
    assert words in response.json()["error"]


def test_nulls_are_left_out_and_whole_floats_are_integers(server):
    body = {"text": HOUSE, "target": "de", "source": None, "stream": None, "format": None, "num_beams": 2.0}
    assert server.http.post("/v1/translate", json=body).json()["translations"][0]["text"] == HAUS


def test_an_unknown_route_and_a_wrong_verb_get_errors_of_the_same_form(server):
    unknown, wrong = server.http.get("/v1/nothing"), server.http.get("/v1/translate")
    assert (unknown.status_code, unknown.json()["code"]) == (404, "not_found")
    assert (wrong.status_code, wrong.json()["code"], wrong.headers["allow"]) == (405, "invalid_request", "POST")


def test_models_are_listed_whatever_their_state(server):
    models = {model["name"]: model for model in server.http.get("/v1/models").json()["models"]}
    assert {name for name, model in models.items() if model["state"] == "ready"} >= {"t5-small", "tiny", "add", "echo"}
    assert models["broken"]["state"] == "failed"
    assert (
        server.http.get("/v1/models/add").json() == server.http.get("/v1/models/add?version=1").json() == models["add"]
    )
    for path in ("absent", "add?version=2", "..%2Fadd", "%2E%2E", "%00", "%ff"):
        assert server.http.get(f"/v1/models/{path}").status_code == 404


def test_health_docs_and_playground_answer(server):
    for path in ("/health/live", "/health/ready"):
        assert server.http.get(path).status_code == server.http.head(path).status_code == 200
    for path in ("/", "/docs"):
        assert server.http.get(path).headers["content-type"].startswith("text/html")
    assert server.http.get("/playground/..%2Fapp.py").status_code == 404


def test_a_request_is_logged_once_under_its_id_and_without_its_text(server):
    body = {"text": "My secret is safe.", "target": "de"}
    response = server.http.post("/v1/translate", json=body, headers={"X-Request-ID": "trace-17"})
    server.http.post("/v1/translate", json=body | {"secret": 1})
    server.http.post("/translate?q=secret&target=de", headers={"X-Request-ID": "trace-18"})
    assert response.headers["x-request-id"] == "trace-17"
    [line] = logged(server, "trace-17")
    assert line.items() >= {"route": "/v1/translate", "status": 200, "code": "ok", "model": "t5-small"}.items()
    assert logged(server, "trace-18")
    assert "secret" not in server.log


def test_a_missing_or_unusable_id_is_replaced(server):
    given = [{}, {}, {"X-Request-ID": "x" * 1000}, {"X-Request-ID": "é".encode()}]
    assert len({server.http.get("/absent", headers=headers).headers["x-request-id"][:24] for headers in given}) == 4


def test_a_request_is_counted_once_wherever_it_is_refused(server):
    before = server.metric("requests_total", method="score")
    for body in ({}, {"model": "absent", "input": "a", "target": "b"}, {"model": "tiny", "input": "a", "target": "b"}):
        server.http.post("/v1/score", json=body)
    assert server.metric("requests_total", method="score") == before + 3


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_slots(server, stream):
    wait_for(lambda: server.metric("active_rows", model="t5-small") == 0)
    with connect(server) as connection:
        connection.sendall(request_bytes("/v1/generate", ENDLESS | {"stream": stream}, f"X-Request-ID: {stream}\r\n"))
        wait_for(lambda: server.metric("active_rows", model="t5-small"))
    assert logged(server, str(stream))[0]["code"] == "cancelled"
    wait_for(lambda: server.metric("active_rows", model="t5-small") + server.metric("queue_depth") == 0, timeout=20)


def test_clients_that_stop_reading_or_sending_are_dropped_while_others_are_served(server):
    body = {
        "text": "\x01" * 1_000_000,
        "target": "de",
        "stream": True,
    }  # six bytes each in JSON: more than sockets hold
    with connect(server, receive_buffer=4096) as reader, connect(server) as head, connect(server) as half:
        reader.sendall(request_bytes("/v1/translate", body, "X-Request-ID: slow\r\n"))
        head.sendall(b"POST /v1/translate HTTP/1.1\r\nHo")
        half.sendall(request_bytes("/v1/translate", {"text": HOUSE})[:-5])
        assert server.http.post("/v1/translate", json={"text": HOUSE, "target": "de"}).status_code == 200
        assert logged(server, "slow")[0]["code"] == "cancelled"
        assert head.recv(1) == half.recv(1) == b""


def test_a_request_that_offers_http2_is_answered_in_http1(server):
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    with connect(server) as connection, connection.makefile("rb") as replies:
        for _ in range(2):
            connection.sendall(request_bytes("/v1/translate", {"text": HOUSE, "target": "de"}, offer))
            status, *headers = iter(replies.readline, b"\r\n")
            [length] = (int(header.split(b":")[1]) for header in headers if header.startswith(b"content-length"))
            assert (status, HAUS.encode() in replies.read(length)) == (b"HTTP/1.1 200 OK\r\n", True)


@pytest.mark.parametrize("start", [b"\x16\x03\x01 not HTTP", b"GET / HTTP/1.1\r\nLong: "])
def test_what_is_not_http_or_has_no_end_to_its_headers_is_refused(server, start):
    with connect(server) as connection:
        connection.sendall(start)
        connection.setblocking(False)
        for _ in range(1000):
            time.sleep(0.01)
            try:
                reply = connection.recv(1000)
                break
            except BlockingIOError:
                connection.send(b"a" * 16384)
    assert reply.startswith(b"HTTP/1.1 400")
    assert json.loads(reply.partition(b"\r\n\r\n")[2])["code"] == "invalid_request"


def test_pipelined_requests_are_answered_in_order(server):
    slow = request_bytes("/v1/translate", {"text": HOUSE, "target": "de"})
    with connect(server) as connection, connection.makefile("rb") as replies:
        connection.sendall(slow + b"HEAD /docs HTTP/1.1\r\n\r\nGET /health/live HTTP/1.0\r\n\r\n")
        _, first, second, third = replies.read().split(b"HTTP/1.1 200 OK\r\n")
    assert (HAUS.encode() in first, second.endswith(b"\r\n\r\n"), third.endswith(b'"live"}')) == (True, True, True)


def test_a_client_that_waits_for_leave_to_send_its_body_gets_it(server):
    head, _, data = request_bytes("/v1/translate", {"text": "1", "target": "de"}).partition(b"\r\n\r\n")
    with connect(server) as connection, connection.makefile("rb") as replies:
        connection.sendall(head + b"\r\nExpect: 100-continue\r\nConnection: close\r\n\r\n")
        assert replies.readline() + replies.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(data)
        assert replies.read().startswith(b"HTTP/1.1 200")


def test_a_client_that_sends_all_of_a_refused_body_still_reads_the_refusal(server):
    with connect(server) as connection, connection.makefile("rb") as replies:
        connection.sendall(request_bytes("/v1/translate", {"text": "a" * 20_000_000}))
        assert replies.readline().startswith(b"HTTP/1.1 413")


def test_an_offer_of_http2_is_dropped_wherever_its_head_is_cut(server):
    sent = request_bytes("/v1/translate", {"text": "1", "target": "de"}, "Connection: upgrade\r\nUPGRADE: h2c\r\n")
    for cut in (sent.index(b"RADE"), sent.index(b"{") - 1, sent.index(b"{")):
        with connect(server) as connection:
            connection.sendall(sent[:cut])
            server.http.get("/health/live")  # by then it has read the first part
            connection.sendall(sent[cut:])
            assert connection.recv(12) == b"HTTP/1.1 200"
