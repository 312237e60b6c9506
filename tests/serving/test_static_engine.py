"""The static engine behind the real server."""

import grpc

from seqserve.v1 import inference_pb2, inference_pb2_grpc
from tests.support.checkpoints import SENTENCES, add_model
from tests.support.server import serve


def test_two_front_ends_give_the_dynamic_engines_tokens_over_both_protocols(tmp_path):
    for name in ("static", "dynamic"):
        (add_model(tmp_path, "t5", name).parent / "model.yaml").write_text(f"engine: {name}")
    options = {"input": SENTENCES * 8, "max_new_tokens": 12, "num_beams": 2}
    with serve(tmp_path, "--frontends", "2") as server, grpc.insecure_channel(server.grpc_address) as channel:
        models = server.http.get("/v1/models").json()["models"]
        assert {each["name"]: each["engine"] for each in models} == {"static": "static", "dynamic": "dynamic"}
        assert {each["engine"] for each in server.events("model ready")} == {"static", "dynamic"}
        static, dynamic = (
            server.http.post("/v1/generate", json={"model": name, **options}).json()["outputs"]
            for name in ("static", "dynamic")
        )
        assert static == dynamic
        stub = inference_pb2_grpc.InferenceStub(channel)
        reply = stub.Generate(inference_pb2.GenerateRequest(model="static", **options))
        assert [list(each.token_ids) for each in reply.outputs] == [each["token_ids"] for each in dynamic]
