"""The BLEU of a trained translator through a running server, beside that of its eager PyTorch modules.

python examples/translator/evaluate.py test.en test.de
"""

import argparse
import sys
from pathlib import Path

import httpx
import sacrebleu
import torch
from models import Translator
from rich.progress import track
from sentencepiece import SentencePieceProcessor
from train import END, START, read_pairs

MAX_NEW_TOKENS = 128
TEXTS_A_REQUEST = 500


@torch.no_grad()
def greedy(model: Translator, source: list[int]) -> list[int]:
    lengths = torch.tensor([len(source)])
    encoded = model.encoder(torch.tensor([source]), lengths)
    memory, state = encoded if model.recurrent else (encoded, None)
    target = [START]
    while len(target) <= MAX_NEW_TOKENS and target[-1] != END:
        if model.recurrent:
            logits, state = model.decoder(torch.tensor([target[-1:]]), state, memory, lengths)
        else:
            logits = model.decoder(torch.tensor([target]), memory, lengths)
        target.append(int(logits[0, -1].argmax()))
    return target


def eager(checkpoint: Path, texts: list[str]) -> list[str]:
    saved = torch.load(checkpoint / "model.pt")
    model = Translator(**saved["settings"]).eval()
    model.load_state_dict(saved["weights"])
    tokenizer = SentencePieceProcessor(str(checkpoint / "tokenizer.model"))
    targets = [greedy(model, tokenizer.encode(text, add_eos=True)) for text in track(texts, "Eager")]
    return [tokenizer.decode(target).strip() for target in targets]


def served(url: str, name: str, texts: list[str]) -> list[str]:
    outputs = []
    for first in range(0, len(texts), TEXTS_A_REQUEST):
        request = {"model": name, "input": texts[first : first + TEXTS_A_REQUEST], "max_new_tokens": MAX_NEW_TOKENS}
        try:
            reply = httpx.post(f"{url}/v1/generate", json=request, timeout=600)
        except httpx.TransportError as error:
            sys.exit(f"error: no answer from {url} ({error}); start `seqserve serve`, or pass --url.")
        if reply.is_error:
            sys.exit(f"error: {reply.text}")
        outputs += [output["text"] for output in reply.json()["outputs"]]
    return outputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source_file", type=Path)
    parser.add_argument("target_file", type=Path)
    parser.add_argument("--url", default="http://localhost:8000")
    parser.add_argument("--name", default="translator")
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint"))
    options = parser.parse_args()
    sources, references = map(list, zip(*read_pairs(options.source_file, options.target_file), strict=True))
    results = {"HTTP": served(options.url, options.name, sources), "eager": eager(options.checkpoint, sources)}
    for way, translations in results.items():
        print(f"{way}: BLEU {sacrebleu.corpus_bleu(translations, [references]).score:.2f}")
    print(f"identical: {sum(a == b for a, b in zip(*results.values(), strict=True))} of {len(sources)}")


if __name__ == "__main__":
    main()
