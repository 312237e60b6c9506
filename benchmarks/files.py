"""A file of many units through /v1/translate/file, beside the same texts as one list through /v1/translate."""

import json
import time
from functools import partial
from pathlib import Path
from xml.sax.saxutils import escape

from benchmarks import harness

_UNIT = '<trans-unit id="{}"><source>{}</source></trans-unit>\n'
FILES = {
    "po": lambda texts: "".join(f'msgid {json.dumps(text, ensure_ascii=False)}\nmsgstr ""\n\n' for text in texts),
    "json": lambda texts: json.dumps({f"key{index}": text for index, text in enumerate(texts)}, indent=2),
    "xliff": lambda texts: '<xliff version="1.2"><file source-language="en"><body>\n{}</body></file></xliff>'.format(
        "".join(_UNIT.format(index, escape(text)) for index, text in enumerate(texts))
    ),
    "md": "\n\n".join,
}


def seconds(server, path: str, **request) -> float:
    began = time.perf_counter()
    server.http.post(path, timeout=None, **request).raise_for_status()
    return time.perf_counter() - began


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--formats", nargs="+", choices=FILES, default=["po"])
    parser.add_argument("--store", type=Path, help="a model store to use instead of exporting --model in int8")
    args = parser.parse_args()
    texts = list(dict.fromkeys(harness.lines(args.source, args.lines)))  # a file's repeats would cost it nothing
    languages = {"source": "en", "target": "de"}
    with harness.serving(args.store or harness.exported(args.model, "int8")) as server:
        seconds(server, "/v1/translate", json={"text": texts[:64], **languages})
        sides = {"list": partial(seconds, server, "/v1/translate", json={"text": texts, **languages})}
        for suffix in args.formats:
            file = (f"units.{suffix}", FILES[suffix](texts).encode())
            sides[suffix] = partial(seconds, server, "/v1/translate/file", data=languages, files={"file": file})
        medians = harness.alternate(args.runs, sides)
    rows = [[name, f"{len(texts) / each:.0f}", f"{medians['list'] / each:.2f}"] for name, each in medians.items()]
    harness.show([f"{len(texts)} units as", "Units/s", "Of the list's speed"], rows)


if __name__ == "__main__":
    main()
