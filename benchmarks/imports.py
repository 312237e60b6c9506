"""The models that people bring, through HTTP, beside CTranslate2 in process at the same precision. Search is greedy.

python -m benchmarks.imports newstest2014.en newstest2014.de --only optimum ctranslate2
"""

import json
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import sacrebleu

from benchmarks import bulk, harness
from benchmarks.peers import optimum_export
from benchmarks.peers.batch_decoders import Run, Setting, isolated, with_ctranslate2
from benchmarks.server import Server

OPTIONS = {"num_beams": 1, "max_new_tokens": 256}
ROWS = {  # each with its precision
    "checkpoint": "int8",
    "translate": "int8",
    "optimum": "int8",
    "ctranslate2": "int8",
    "optimum-as-it-is": "float32",
    "torchscript": "float32",
}
_SCRIPT = """
import sys
sys.modules.update(torch=None, transformers=None)
import ctranslate2, tokenizers
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[2])
source = tokenizer.encode(sys.argv[3] + input()).tokens
[result] = ctranslate2.Translator(sys.argv[1]).translate_batch([source], beam_size=1)
print(tokenizer.decode([tokenizer.token_to_id(token) for token in result.hypotheses[0]]), flush=True)
"""


def tokenizer_file(model: str) -> Path:
    return max(harness.exported(model, "int8").glob("*/*/tokenizer.json"))


def in_int8(model: str) -> Path:
    """A CTranslate2 folder as people keep one."""
    folder = harness.WORK / f"{Path(model).name}-ctranslate2-int8"
    if not folder.exists():
        converter = [sys.executable, "-m", "ctranslate2.converters.transformers", "--quantization", "int8"]
        subprocess.run([*converter, "--model", model, "--output_dir", folder], check=True)
        shutil.copy(tokenizer_file(model), folder)
    return folder


def store_for(row: str, model: str) -> Path:
    name = Path(model).name
    if row in ("checkpoint", "translate"):
        return harness.exported(model, "int8")
    if row == "ctranslate2":
        return harness.exported(str(in_int8(model)), "int8")
    store = harness.WORK / f"{name}-{row}-store"
    if row == "torchscript":
        command = [sys.executable, "-m", "seqserve", "export", model, "--store", store, "--format", row]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return store
    if not (folder := harness.WORK / f"{name}-optimum").exists():
        optimum_export.export({model: folder})
    if row == "optimum":
        return harness.exported(str(folder), "int8")
    if not store.exists():
        (store / name).mkdir(parents=True)
        (store / name / "1").symlink_to(folder)
    return store


def ask(server: Server, row: str, prefix: str, lines: list[str]) -> Run:
    began = time.perf_counter()
    if row == "translate":
        route, request = "translate", {"text": lines, "source": "en", "target": "de", "num_beams": 1}
    else:
        route, request = "generate", {"input": [prefix + line for line in lines], **OPTIONS}
    reply = server.http.post(f"/v1/{route}", json=request, timeout=None).raise_for_status().json()
    texts = [each["text"] for each in reply.get("outputs") or reply["translations"]]
    return Run(texts, [], time.perf_counter() - began)


def first_translation(command: list) -> float:
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"The house is wonderful.\n")
        process.stdin.close()
        assert process.stdout.readline()
        return time.perf_counter() - began


def compare_starts(model: str, prefix: str, runs: int) -> None:
    commands = {
        "seqserve": ["-m", "seqserve", "translate", "--to", "de", "--model-store", harness.exported(model, "int8")],
        "CTranslate2": ["-c", _SCRIPT, in_int8(model), tokenizer_file(model), prefix],
    }
    seconds = harness.alternate(runs, {name: partial(first_translation, each) for name, each in commands.items()})
    harness.show(["", "Seconds to the first translation"], [[name, f"{each:.2f}"] for name, each in seconds.items()])


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("references", type=Path, help="the right output for each line, for BLEU")
    parser.add_argument("--only", nargs="+", choices=[*ROWS, "start"], default=[*ROWS, "start"])
    args = parser.parse_args()
    lines, references = (harness.lines(path, args.lines) for path in (args.source, args.references))
    texts, table = [args.prefix + line for line in lines], []
    for precision in sorted({ROWS[row] for row in args.only if row in ROWS}):
        peer = partial(with_ctranslate2, harness.converted(args.model), tokenizer_file(args.model), precision)
        remembered = harness.WORK / f"{Path(args.model).name}-{precision}-beams1.json"  # shared with `bulk`
        if not remembered.exists():
            remembered.write_text(json.dumps(vars(bulk.best_setting(peer, texts, OPTIONS, [16, 32, 64, 128]))))
        sides = {"CTranslate2": partial(isolated, peer, Setting(**json.loads(remembered.read_text())), texts, OPTIONS)}
        with ExitStack() as stack:
            for row in (row for row in args.only if ROWS.get(row) == precision):
                server = stack.enter_context(harness.serving(store_for(row, args.model)))
                ask(server, row, args.prefix, lines[:2])
                sides[row] = partial(ask, server, row, args.prefix, lines)
            last: dict[str, Run] = {}

            def measure(name: str, sides: dict = sides, last: dict = last) -> float:
                last[name] = sides[name]()
                return last[name].seconds

            seconds = harness.alternate(args.runs, {name: partial(measure, name) for name in sides})
        for name, taken in seconds.items():
            bleu = sacrebleu.corpus_bleu(last[name].texts, [references]).score
            ratio = seconds["CTranslate2"] / taken
            table.append([precision, name, f"{len(lines) / taken:.1f}", f"{ratio:.2f}", f"{bleu:.2f}"])
    if table:
        harness.show(["Precision", "Model", "Lines/s", "Ratio", "BLEU"], table)
    if "start" in args.only:
        compare_starts(args.model, args.prefix, args.runs)


if __name__ == "__main__":
    main()
