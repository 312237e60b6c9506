"""LitServe with dynamic batching in front of ONNX Runtime, for `POST /v1/predict` with one row of input `x`."""

import argparse

import litserve
import numpy as np


class Api(litserve.LitAPI):
    def __init__(self, model: str, batch: int, wait: float) -> None:
        super().__init__(max_batch_size=batch, batch_timeout=wait, api_path="/v1/predict")
        self._model = model

    def setup(self, device) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(self._model, options)

    def decode_request(self, request):
        return np.asarray(request["inputs"]["x"], np.float32)

    def batch(self, inputs):
        return np.concatenate(inputs)

    def predict(self, x):
        return self._session.run(None, {"x": x})[0]

    def encode_response(self, output):
        return {"outputs": {"y": [output.tolist()]}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for name in ("--port", "--workers", "--api-servers", "--batch"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--wait", type=float, required=True, help="seconds for a batch to fill")
    args = parser.parse_args()
    api = Api(args.model, args.batch, args.wait)
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=args.workers)
    server.run("127.0.0.1", args.port, args.api_servers, log_level="warning", generate_client_file=False)


if __name__ == "__main__":
    main()
