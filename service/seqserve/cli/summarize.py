"""`seqserve summarize`: a document's summary, through a running server or a store."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from seqserve.cli import client
from seqserve.errors import InvalidRequest


def command(
    file: Annotated[
        Path, typer.Argument(allow_dash=True, help="Text, Word, HTML, Markdown, subtitles...; - is standard input.")
    ],
    output: Annotated[Path | None, typer.Option("--output", "-o", dir_okay=False, help="A text file to write.")] = None,
    format: Annotated[str | None, typer.Option(help="By default as the file is named.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Needed only if it is neither Unicode nor declared.")] = None,
    model: Annotated[str | None, typer.Option(help="Needed only where several models can summarise.")] = None,
    max_new_tokens: Annotated[int | None, typer.Option(min=1, help="The summary's greatest length.")] = None,
    min_new_tokens: Annotated[int | None, typer.Option(min=0, help="Its least length.")] = None,
    num_beams: Annotated[int | None, typer.Option(min=1, help="By default as the checkpoint says.")] = None,
    model_store: client.Store = None,
    url: client.AnyUrl = None,
    api_key: client.ApiKey = None,
) -> None:
    """Summarise a document of any length."""
    from seqserve.formats import prose

    if output and not output.parent.is_dir():
        raise InvalidRequest(f"Cannot write {output}: create the folder {output.parent} first.")
    if output and output.resolve() == file.resolve():
        raise InvalidRequest(f"The summary would replace {file}; choose another --output.")
    name = "input.txt" if file == Path("-") else file.name
    try:
        data = sys.stdin.buffer.read() if file == Path("-") else file.read_bytes()
    except OSError as error:
        raise InvalidRequest(f"Cannot read {file}: {error.strerror}.") from None
    text, warnings = prose.read(name, data, format, encoding)
    if not text:
        raise InvalidRequest(f"{file} has no text to summarise.")
    with client.models(model_store, url, api_key) as models:
        [summary] = models.summarize(
            text, model=model, max_new_tokens=max_new_tokens, min_new_tokens=min_new_tokens, num_beams=num_beams
        ).summaries
    if summary.finish_reason == "length":
        warnings.append("The summary stopped at its greatest length; raise --max-new-tokens.")
    for warning in [*warnings, *summary.warnings]:
        print(f"warning: {warning}", file=sys.stderr)
    content = f"{summary.text.strip()}\n".encode()
    try:
        output.write_bytes(content) if output else sys.stdout.buffer.write(content)
    except OSError as error:
        raise InvalidRequest(f"Cannot write {output or 'the summary'}: {error.strerror}.") from None
