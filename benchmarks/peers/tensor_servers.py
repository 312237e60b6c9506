"""The servers that someone would write for one ONNX model, whose input is `x` and whose output is `y`.

python -m benchmarks.peers.tensor_servers fastapi|mosec|grpc MODEL PROCESSES BATCH PORT

Only mosec batches.
"""

import asyncio
import multiprocessing
import os
import sys

import numpy as np
import onnxruntime


def session() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(os.environ["PEER_MODEL"], options)


def fastapi_app():
    from fastapi import FastAPI
    from pydantic import BaseModel

    class Request(BaseModel):
        inputs: dict[str, list[list[list[float]]]]

    class Reply(BaseModel):
        outputs: dict[str, list[list[float]]]

    app, model = FastAPI(), session()

    @app.post("/v1/predict")
    async def predict(request: Request) -> Reply:
        [y] = model.run(None, {"x": np.array(request.inputs["x"], np.float32)})
        return Reply(outputs={"y": y.tolist()})

    return app


def serve_fastapi(port: int, processes: int) -> None:
    import uvicorn

    uvicorn.run(f"{__spec__.name}:fastapi_app", factory=True, port=port, workers=processes, log_level="error")


if sys.argv[1:2] == ["mosec"]:
    import mosec

    class MosecWorker(mosec.Worker):
        def __init__(self) -> None:
            super().__init__()
            self._model = session()

        def forward(self, data):
            requests = data if isinstance(data, list) else [data]
            [y] = self._model.run(None, {"x": np.array([each["inputs"]["x"][0] for each in requests], np.float32)})
            replies = [{"outputs": {"y": [row]}} for row in y.tolist()]
            return replies if isinstance(data, list) else replies[0]


def serve_mosec(port: int, processes: int) -> None:
    os.environ.update(MOSEC_ADDRESS="127.0.0.1", MOSEC_PORT=str(port), MOSEC_LOG_LEVEL="error")
    del sys.argv[2:]
    server = mosec.Server()
    rows = int(os.environ["PEER_BATCH"])
    server.append_worker(MosecWorker, num=processes, max_batch_size=rows, max_wait_time=1, route="/v1/predict")
    server.run()


def _grpc_process(port: int) -> None:
    import grpc
    import uvloop

    from seqserve.v1 import inference_pb2 as pb

    model = session()

    async def predict(request, context):
        x = request.inputs["x"]
        [y] = model.run(None, {"x": np.frombuffer(x.data, np.float32).reshape(x.shape)})
        return pb.PredictReply(outputs={"y": pb.Tensor(datatype="FP32", shape=y.shape, data=y.tobytes())})

    async def main() -> None:
        method = grpc.unary_unary_rpc_method_handler(
            predict, pb.PredictRequest.FromString, pb.PredictReply.SerializeToString
        )
        server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler("seqserve.v1.Inference", {"Predict": method})]
        )
        server.add_insecure_port(f"127.0.0.1:{port}")
        await server.start()
        await asyncio.Future()

    uvloop.run(main())


def serve_grpc(port: int, processes: int) -> None:
    for _ in range(processes - 1):
        multiprocessing.get_context("spawn").Process(target=_grpc_process, args=(port,), daemon=True).start()
    _grpc_process(port)


if __name__ == "__main__":
    kind, os.environ["PEER_MODEL"], processes, os.environ["PEER_BATCH"], port = sys.argv[1:]
    {"fastapi": serve_fastapi, "mosec": serve_mosec, "grpc": serve_grpc}[kind](int(port), int(processes))
