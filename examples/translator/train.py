"""Train a translator on two parallel text files, export it, and show how to ask it for a translation.

python examples/translator/train.py train.en train.de
"""

import argparse
import json
import random
import shlex
import sys
from pathlib import Path

import torch
from models import MAX_TOKENS, Translator
from rich.progress import Progress, TextColumn
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from torch.nn.utils.rnn import pad_sequence

from seqserve.errors import ExportError
from seqserve.export import export_modules
from seqserve.export.versions import model_folder

PAD, UNKNOWN, START, END = range(4)
BATCH = 64
LEARNING_RATE = 3e-3

Pair = tuple[list[int], list[int]]


def read_lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig", newline="\n") as file:
        return [line.strip() for line in file]


def read_pairs(source: Path, target: Path) -> list[tuple[str, str]]:
    """The lines that have text on both sides."""
    try:
        sources, targets = read_lines(source), read_lines(target)
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"error: {error}; pass two UTF-8 text files.")
    if len(sources) != len(targets):
        sys.exit(f"error: {source} has {len(sources)} lines and {target} has {len(targets)}; they must pair up.")
    if not (pairs := [pair for pair in zip(sources, targets, strict=True) if all(pair)]):
        sys.exit("error: no line has text in both files.")
    return pairs


def train_tokenizer(lines: list[str], size: int, path: Path) -> SentencePieceProcessor:
    """One vocabulary for both languages; smaller than `size` if the text has too few pieces."""
    size = max(size, len(set("".join(lines))) + 100)  # every character needs a piece, and some scripts have thousands
    with path.open("wb") as file:
        SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=file,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            pad_id=PAD,
            unk_id=UNKNOWN,
            bos_id=START,
            eos_id=END,
            minloglevel=2,
        )
    return SentencePieceProcessor(str(path))


def batches(pairs: list[Pair]) -> list[list[Pair]]:
    """In random order, each of similar lengths so that little of it is padding."""
    ordered = sorted(pairs, key=lambda pair: len(pair[1]) + random.uniform(0, 3))
    groups = [ordered[first : first + BATCH] for first in range(0, len(ordered), BATCH)]
    return random.sample(groups, len(groups))


def train(model: Translator, pairs: list[Pair], epochs: int) -> None:
    schedule = [batch for _ in range(epochs) for batch in batches(pairs)]
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), fused=True)
    with Progress(*Progress.get_default_columns(), TextColumn("loss {task.fields[loss]:.2f}")) as progress:
        task = progress.add_task("Training", total=len(schedule), loss=0.0)
        for step, batch in enumerate(schedule):
            done = (step + 0.5) / len(schedule)
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(done / 0.05, 1, (1 - done) / 0.6)
            source, target = (
                pad_sequence([torch.tensor(ids) for ids in side], batch_first=True, padding_value=PAD)
                for side in zip(*batch, strict=True)
            )
            logits = model(source, (source != PAD).sum(dim=1), target[:, :-1])
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), target[:, 1:].flatten(), ignore_index=PAD)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            progress.update(task, advance=1, loss=loss.item())


def fit(texts: list[tuple[str, str]], options: argparse.Namespace) -> Translator:
    """Leaves tokenizer.model and model.pt in the checkpoint folder."""
    random.seed(0)
    torch.manual_seed(0)
    options.checkpoint.mkdir(parents=True, exist_ok=True)
    sources, targets = map(list, zip(*texts, strict=True))
    tokenizer = train_tokenizer(sources + targets, options.pieces, options.checkpoint / "tokenizer.model")
    encoded = tokenizer.encode(sources, add_eos=True), tokenizer.encode(targets, add_bos=True, add_eos=True)
    pairs = [pair for pair in zip(*encoded, strict=True) if max(map(len, pair)) <= MAX_TOKENS]
    if not pairs:
        sys.exit(f"error: every pair is longer than {MAX_TOKENS} tokens; put one sentence on each line.")
    print(f"Training on {len(pairs)} pairs; {len(texts) - len(pairs)} longer than {MAX_TOKENS} tokens are left out.")
    settings = {"encoder": options.encoder, "decoder": options.decoder, "width": options.width}
    model = Translator(**settings, vocabulary=len(tokenizer))
    train(model, pairs, options.epochs)
    saved = {"settings": settings | {"vocabulary": len(tokenizer)}, "weights": model.state_dict()}
    torch.save(saved, options.checkpoint / "model.pt")
    return model


def export(model: Translator, options: argparse.Namespace) -> Path:
    return export_modules(
        model.encoder,
        model.decoder,
        options.checkpoint / "tokenizer.model",
        name=options.name,
        store=options.store,
        format=options.format,
        precision=options.precision,
        languages=(options.source, options.target),
        source_end=END,
        max_source_tokens=MAX_TOKENS,
        max_target_tokens=MAX_TOKENS,
    )


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("source_file", type=Path, help="a sentence on each line")
    parser.add_argument("target_file", type=Path, help="its translation on the same line")
    parser.add_argument("--source", help="the source language's code, if it is not the file's suffix")
    parser.add_argument("--target", help="the target language's code, likewise")
    encoders = ["bilstm", "bilstm-add", "transformer"]
    parser.add_argument("--encoder", choices=encoders, default="bilstm", help="bilstm-add adds the two directions")
    parser.add_argument("--decoder", choices=["lstm", "transformer"], default="lstm", help="the LSTM has attention")
    parser.add_argument("--width", type=int, default=192, help="of every layer, a multiple of 4")
    parser.add_argument("--pieces", type=int, default=4000, help="in the vocabulary, which both languages share")
    parser.add_argument("--epochs", type=int, default=5, help="passes over the text")
    parser.add_argument("--format", choices=["onnx", "torchscript"], default="onnx", help="of the export")
    parser.add_argument("--precision", choices=["float32", "int8"], default="float32", help="int8 needs onnx")
    parser.add_argument("--store", type=Path, default=Path("model_store"), help="where the export goes")
    parser.add_argument("--name", default="translator", help="of the model in the store")
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint"), help="where the PyTorch weights go")
    options = parser.parse_args()
    options.source = options.source or options.source_file.suffix[1:]
    options.target = options.target or options.target_file.suffix[1:]
    if not options.source or not options.target or options.source == options.target:
        parser.error("name two different languages with --source and --target")
    if options.width < 4 or options.width % 4 or options.epochs < 1:
        parser.error("--width must be a multiple of 4, and --epochs at least 1")
    if (options.format, options.precision) == ("torchscript", "int8"):
        parser.error("--precision int8 needs --format onnx")
    return options


def main() -> None:
    options = arguments()
    try:
        model_folder(options.store, options.name)  # a bad name is better found before the training than after
        texts = read_pairs(options.source_file, options.target_file)
        version = export(fit(texts, options), options)
    except ExportError as error:
        sys.exit(f"error: {error}")
    request = {"model": options.name, "text": texts[0][0], "source": options.source, "target": options.target}
    print(f"Wrote {version}. Serve it and ask for a translation:\n")
    print(f"  seqserve serve --store {shlex.quote(str(options.store))}")
    body = shlex.quote(json.dumps(request, ensure_ascii=False))
    print(f"  curl localhost:8000/v1/translate -H 'Content-Type: application/json' -d {body}")


if __name__ == "__main__":
    main()
