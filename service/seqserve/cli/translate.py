"""`seqserve translate`: a file or standard input, through a running server."""

import json
import sys
import time
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seqserve.cli import client
from seqserve.errors import InvalidRequest, Unavailable, from_code

if TYPE_CHECKING:
    import httpx

_PIECE = 100_000  # characters in a request
_ATTEMPTS = 30  # while the server is busy


class Format(StrEnum):
    text = "text"
    html = "html"


class Split(StrEnum):
    sentences = "sentences"
    paragraphs = "paragraphs"
    none = "none"


def command(
    target: Annotated[str, typer.Option("--target", "--to", "-t", help="The language to translate into, such as de.")],
    file: Annotated[Path, typer.Argument(allow_dash=True, help="By default, standard input.")] = Path("-"),
    source: Annotated[str | None, typer.Option("--source", "--from", "-s", help="By default it is detected.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="Written once all is translated.")
    ] = None,
    format: Annotated[Format | None, typer.Option(help="By default html for .html and .htm files.")] = None,
    split: Annotated[Split, typer.Option(help="Use paragraphs for text with wrapped lines.")] = Split.sentences,
    encoding: Annotated[str | None, typer.Option(help="If not UTF-8, UTF-16 or Windows-1252.")] = None,
    model: Annotated[str | None, typer.Option(help="By default the languages choose it.")] = None,
    num_beams: Annotated[int | None, typer.Option(min=1, help="4 is better and slower than 1.")] = None,
    url: client.Url = client.DEFAULT_URL,
    api_key: client.ApiKey = None,
) -> None:
    """Translate a file or standard input, keeping its layout."""
    from rich.console import Console
    from rich.progress import Progress

    from seqserve.formats import FORMATS, encodings, pieces

    if output and not output.parent.is_dir():
        raise InvalidRequest(f"Cannot write {output}: create the folder {output.parent} first.")
    format = format or (Format.html if file.suffix.lower() in (".html", ".htm", ".xhtml") else Format.text)
    data = _read(file)
    # A page that names its encoding is read and written in it, so that the name stays true.
    decoded = encodings.decode(data, encoding, FORMATS[format].declared(data))
    text, is_assumed, declared = (
        decoded.text,
        decoded.is_assumed,
        None if "utf" in decoded.encoding else decoded.encoding,
    )
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    if is_assumed:
        console.print("note: the input is not UTF-8, so it was read as Windows-1252; --encoding names another.")

    request = {"target": target, "source": source, "model": model, "num_beams": num_beams}
    request |= {"format": format, "split": split, "stream": True}
    written = bytearray()
    # Text that appears on the terminal is its own progress bar.
    is_quiet = not console.is_terminal or (not output and sys.stdout.isatty())
    progress = Progress(console=console, transient=True, redirect_stdout=False, disable=is_quiet)
    with client.connect(url, api_key) as http, progress:
        task, done, line = progress.add_task("Translating", total=len(text)), 0, 1
        for piece in pieces.pieces(text, _PIECE, FORMATS[format]):
            received = 0
            for name, event in _events(http, request | {"text": piece}):
                if name == "result":
                    [translation] = event["translations"]
                    request["source"] = translation["source"]
                    for warning in translation["warnings"]:
                        console.print(f"warning{f' (counting from line {line})' if done else ''}: {warning}")
                    continue
                delta = event["text"].encode(declared or "utf-8", "xmlcharrefreplace")
                if output:
                    written += delta
                else:
                    sys.stdout.buffer.write(delta)
                    sys.stdout.buffer.flush()
                received += len(event["text"])
                progress.update(task, completed=done + min(received, len(piece)))
            done, line = done + len(piece), line + piece.count("\n")
    if output:
        try:
            output.write_bytes(written)
        except OSError as error:
            raise InvalidRequest(f"Cannot write {output}: {error.strerror}.") from None


def _read(file: Path) -> bytes:
    if file == Path("-"):
        if sys.stdin.isatty():
            typer.echo("Type the text, then Ctrl-D.", err=True)
        return sys.stdin.buffer.read()
    try:
        return file.read_bytes()
    except OSError as error:
        raise InvalidRequest(f"Cannot read {file}: {error.strerror}. Give a file, or pipe the text in.") from None


def _events(http: "httpx.Client", request: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The deltas and then the result. Raises the server's error."""
    for attempts_left in reversed(range(_ATTEMPTS)):
        with http.stream("POST", "/v1/translate", json=request) as response:
            if response.status_code == 429 and attempts_left:
                wait = response.headers.get("Retry-After", "")
                time.sleep(int(wait) if wait.isdecimal() else 1)
                continue
            if not response.is_success:
                client.content(response)
            name = ""
            for line in _lines(response.iter_bytes()):
                field, _, value = line.partition(b":")
                if field == b"event":
                    name = value.strip().decode()
                elif field == b"data":
                    event = json.loads(value)
                    if name == "error":
                        raise from_code(event["code"], event["error"])
                    yield name, event
                    if name == "result":
                        return
            raise Unavailable("The server's answer ended early; check --url, and try again.")


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """httpx's own lines also end at U+2028, which JSON may hold as it is."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
