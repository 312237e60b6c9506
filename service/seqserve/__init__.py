"""A server for seq2seq models exported to ONNX or TorchScript."""
