"""The models that people bring, through HTTP, each beside its peer. Weights are random, and outputs of one length.

lstm         a BiLSTM and an attention LSTM (2 x 512, 24,000 words), beside a PyTorch loop, both in int8
transformer  nn.Transformer (6 + 6 x 512) from `export_modules`, beside a BART checkpoint of the same size
tensor       two tensor models in int8, beside the files of ONNX Runtime's quantize_dynamic in the same server
"""

import argparse
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from benchmarks import harness
from benchmarks.server import Server
from seqserve.export import export_checkpoint, export_modules, export_tensor_model

WORDS = ["<s>", "<pad>", "</s>", "<unk>", *(f"w{number}" for number in range(4, 24_000))]
START, PAD, END = range(3)
WIDTH, NEW_TOKENS, MAX_TOKENS = 512, 25, 64
STORES = harness.WORK / "own-models"


def padding(lengths, padded):
    return torch.arange(padded.size(1)) >= lengths[:, None]


def endless_head() -> nn.Linear:
    head = nn.Linear(WIDTH, len(WORDS))
    head.bias.data[END] = -100
    return head


class LstmEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(len(WORDS), WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH // 2, 2, batch_first=True, bidirectional=True)

    def forward(self, tokens, lengths):
        packed = pack_padded_sequence(self.embedding(tokens), lengths, batch_first=True, enforce_sorted=False)
        memory, state = self.lstm(packed)
        h, c = (torch.cat([each[0::2], each[1::2]], 2) for each in state)
        return pad_packed_sequence(memory, batch_first=True)[0], (h, c)


class LstmDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(len(WORDS), WIDTH), nn.LSTM(WIDTH, WIDTH, 2)
        self.query, self.combine, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(2 * WIDTH, WIDTH), endless_head()

    def forward(self, token, state, memory, lengths):
        hidden, state = self.lstm(self.embedding(token)[None], state)
        scores = torch.bmm(memory, self.query(hidden[0])[:, :, None])[:, :, 0]
        weights = scores.masked_fill(padding(lengths, memory), -torch.inf).softmax(1)
        context = torch.bmm(weights[:, None], memory)[:, 0]
        return self.head(self.combine(torch.cat([hidden[0], context], 1)).tanh()), state


class TransformerSide(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(len(WORDS), WIDTH), nn.Embedding(MAX_TOKENS, WIDTH)
        self.layers = layers

    def embed(self, tokens):
        return self.tokens(tokens) + self.positions(torch.arange(tokens.size(1)))

    def forward(self, tokens, lengths):
        return self.layers(self.embed(tokens), src_key_padding_mask=padding(lengths, tokens))


class TransformerDecoder(TransformerSide):
    def __init__(self, layers):
        super().__init__(layers)
        self.head = endless_head()

    def forward(self, target, memory, lengths):
        steps = torch.arange(target.size(1))
        masks = {"tgt_mask": steps > steps[:, None], "memory_key_padding_mask": padding(lengths, memory)}
        return self.head(self.layers(self.embed(target), memory, **masks))


class Classifier(TransformerSide):
    def __init__(self):
        layer = nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, activation="gelu", batch_first=True)
        super().__init__(nn.TransformerEncoder(layer, 4, enable_nested_tensor=False))
        self.head = nn.Linear(WIDTH, 8)

    def forward(self, x):
        return self.head(self.layers(self.embed(x))[:, 0])


def sources(count: int) -> list[list[int]]:
    """As long as sentences of news: 25 tokens on average."""
    random = np.random.default_rng(0)
    lengths = random.gamma(4, 6.25, count).clip(2, MAX_TOKENS).astype(int)
    return [random.integers(4, len(WORDS), length).tolist() for length in lengths]


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def generate(server: Server, model: str, rows: list[list[int]], beams: int) -> None:
    request = {"model": model, "input_ids": rows, "max_new_tokens": NEW_TOKENS, "num_beams": beams}
    reply = server.http.post("/v1/generate", json=request).raise_for_status().json()
    assert reply["usage"]["output_tokens"] == NEW_TOKENS * len(rows), reply["usage"]


@torch.inference_mode()
def search(encoder, decoder, beams: int, rows: list[list[int]]) -> torch.Tensor:
    """A batched beam search, or a greedy one. No row ends early, so it keeps no finished hypotheses."""
    lengths = torch.tensor([len(row) for row in rows])
    memory, state = encoder(pad_sequence([torch.tensor(row) for row in rows], True, PAD), lengths)
    memory, lengths = memory.repeat_interleave(beams, 0), lengths.repeat_interleave(beams)
    state = tuple(each.repeat_interleave(beams, 1) for each in state)
    tokens, scores = torch.full([len(lengths), 1], START), torch.zeros(len(rows), beams)
    scores[:, 1:] = -torch.inf
    for _ in range(NEW_TOKENS):
        logits, state = decoder(tokens[:, -1], state, memory, lengths)
        if beams == 1:
            tokens = torch.cat([tokens, torch.from_numpy(logits.numpy().argmax(1))[:, None]], 1)  # torch's is slower
            continue
        values, columns = logits.log_softmax(1).topk(beams)
        scores, best = (values + scores.view(-1, 1)).view(len(rows), -1).topk(beams)
        parents = (best // beams + beams * torch.arange(len(rows))[:, None]).flatten()
        tokens = torch.cat([tokens[parents], columns.view(len(rows), -1).gather(1, best).view(-1, 1)], 1)
        state = tuple(each[:, parents] for each in state)
    return tokens


def pytorch_loop(modules, rows: list[list[int]], beams: int, batch: int, loops: int) -> None:
    """Over sorted batches, with the cores divided among `loops` threads."""
    ordered = sorted(rows, key=len, reverse=True)
    with ThreadPoolExecutor(loops, initializer=torch.set_num_threads, initargs=[harness.cores() // loops]) as threads:
        list(
            threads.map(
                partial(search, *modules, beams), (ordered[at : at + batch] for at in range(0, len(rows), batch))
            )
        )


def lstm(arguments: argparse.Namespace) -> list[list[str]]:
    modules, store, table = [LstmEncoder().eval(), LstmDecoder().eval()], STORES / "lstm", []
    if not (store / "lstm").exists():
        export_modules(*modules, WORDS, name="lstm", store=store, precision="int8", max_source_tokens=MAX_TOKENS)
    if not arguments.runs:
        return table
    modules = [torch.ao.quantization.quantize_dynamic(each, {nn.Linear, nn.LSTM}) for each in modules]
    with harness.serving(store, "--require", "all") as server:
        for beams, count in ((1, arguments.lines), (4, arguments.lines // 4)):
            rows = sources(count)
            sides = {"seqserve": partial(generate, server, "lstm", rows, beams)}
            for batch, loops in ((32, harness.cores()), (64, harness.cores()), (128, harness.cores()), (128, 1)):
                name = f"PyTorch, {loops} x {batch} rows"
                sides[name] = partial(pytorch_loop, modules, rows, beams, batch // beams, loops)
            table += compared(f"LSTM, {beams} beams", count, sides, arguments.runs)
    return table


def write_bart(folder: Path) -> None:
    from tokenizers import Tokenizer, models
    from transformers import BartConfig, BartForConditionalGeneration

    sizes = {"layers": 6, "attention_heads": 8, "ffn_dim": 4 * WIDTH}
    sides = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    config = BartConfig(
        vocab_size=len(WORDS), d_model=WIDTH, activation_function="relu", forced_eos_token_id=None, **sides
    )
    model = BartForConditionalGeneration(config)
    model.final_logits_bias[0, END] = -100
    model.save_pretrained(folder)
    Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "<unk>")).save(
        str(folder / "tokenizer.json")
    )


def transformer(arguments: argparse.Namespace) -> list[list[str]]:
    store, table = STORES / f"transformer-{arguments.precision}", []
    if not (store / "own").exists():
        whole = nn.Transformer(WIDTH, batch_first=True)
        modules = TransformerSide(whole.encoder), TransformerDecoder(whole.decoder)
        limits = {"max_source_tokens": MAX_TOKENS, "max_target_tokens": MAX_TOKENS}
        export_modules(*modules, WORDS, name="own", store=store, precision=arguments.precision, **limits)
    if not (store / "checkpoint").exists():
        write_bart(STORES / "bart")
        export_checkpoint(STORES / "bart", store, name="checkpoint", precision=arguments.precision)
    if not arguments.runs:
        return table
    with harness.serving(store, "--require", "all") as server:
        for beams, count in ((1, arguments.lines // 2), (4, arguments.lines // 8)):
            sides = {name: partial(generate, server, name, sources(count), beams) for name in ("own", "checkpoint")}
            table += compared(f"Transformer, {arguments.precision}, {beams} beams", count, sides, arguments.runs)
    return table


def predict(server: Server, model: str, x: torch.Tensor, requests: int, clients: int) -> None:
    body = json.dumps({"model": model, "inputs": {"x": x.tolist()}})
    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(lambda _: server.http.post("/v1/predict", content=body).raise_for_status(), range(requests)))


def tensor(arguments: argparse.Namespace) -> list[list[str]]:
    from onnxruntime.quantization import quantize_dynamic

    hidden = [part for _ in range(4) for part in (nn.Linear(2048, 2048), nn.ReLU())]
    models = {
        "perceptron": (nn.Sequential(nn.Linear(64, 2048), nn.ReLU(), *hidden, nn.Linear(2048, 8)), torch.randn(64, 64)),
        "encoder": (Classifier(), torch.randint(len(WORDS), [4, MAX_TOKENS])),
    }
    store, table = STORES / "tensor", []
    torch.backends.mha.set_fastpath_enabled(False)
    for name, (module, x) in models.items():
        if not (theirs := store / f"{name}-onnxruntime" / "1").exists():
            theirs.mkdir(parents=True)
            file, axes = STORES / f"{name}.onnx", {"x": [0], "y": [0]}
            torch.onnx.export(
                module.eval(), (x,), file, dynamo=False, input_names=["x"], output_names=["y"], dynamic_axes=axes
            )
            print(export_tensor_model(file, store, precision="int8").report)
            quantize_dynamic(file, theirs / "model.onnx")
    if not arguments.runs:
        return table
    with harness.serving(store, "--require", "all") as server:
        for info in server.http.get("/v1/models").json()["models"]:
            print(*(info[key] for key in ("name", "operators", "optimization", "max_batch_size", "warnings")))
        for name, (_, x) in models.items():
            for rows, clients, requests in ((len(x), 4, 100), (1, 1, 100)):
                names = (name, f"{name}-onnxruntime")
                sides = {each: partial(predict, server, each, x[:rows], requests, clients) for each in names}
                table += compared(f"{clients} clients, {rows} rows each", rows * requests, sides, arguments.runs)
    return table


def compared(work: str, count: int, sides: dict[str, Callable[[], object]], runs: int) -> list[list[str]]:
    """The first side is ours."""
    seconds = harness.alternate(runs, {name: partial(timed, side) for name, side in sides.items()})
    best = min(list(seconds.values())[1:])
    return [[work, name, f"{count / taken:,.0f}", f"{best / taken:.2f}"] for name, taken in seconds.items()]


def main() -> None:
    kinds = {"lstm": lstm, "transformer": transformer, "tensor": tensor}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("--lines", type=int, default=1024, help="sources for the LSTM; the other runs take a share")
    parser.add_argument("--precision", choices=["int8", "float32"], default="int8", help="of the Transformers")
    parser.add_argument("--runs", type=int, default=3, help="alternating runs, whose median counts; 0 only exports")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    harness.show(["Work", "", "inputs/s", "to the best peer"], kinds[arguments.kind](arguments))


if __name__ == "__main__":
    main()
