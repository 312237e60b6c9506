"""`seqserve transcribe`: a sound file to text or subtitles, through a running server or a store."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from seqserve.cli import client
from seqserve.errors import InvalidRequest

if TYPE_CHECKING:
    from seqserve.contracts.speech import Segment, TranscribeReply


class Format(StrEnum):
    txt = "txt"
    srt = "srt"
    vtt = "vtt"
    json = "json"


def command(
    file: Annotated[Path, typer.Argument(allow_dash=True, help="A sound file or a video; - is standard input.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="NAME.txt, .srt, .vtt or .json.")
    ] = None,
    format: Annotated[
        Format | None, typer.Option(case_sensitive=False, help="By default as the output is named, or txt.")
    ] = None,
    language: Annotated[str | None, typer.Option("--language", "-l", help="By default it is detected.")] = None,
    task: Annotated[Literal["transcribe", "translate"] | None, typer.Option(help="translate writes English.")] = None,
    prompt: Annotated[str | None, typer.Option(help="Text whose names and style the model follows.")] = None,
    track: Annotated[int | None, typer.Option(min=0, help="A sound track, from 0. By default a player's.")] = None,
    vad: Annotated[bool, typer.Option(help="Decode only what a detector takes for speech.")] = True,
    words: Annotated[bool, typer.Option("--words", help="Give each word's times, in JSON.")] = False,
    model: Annotated[str | None, typer.Option(help="Needed only where there are several speech models.")] = None,
    num_beams: Annotated[int | None, typer.Option(min=1, help="5 is better and slower than 1.")] = None,
    model_store: client.Store = None,
    url: client.AnyUrl = None,
    api_key: client.ApiKey = None,
) -> None:
    """Write down the speech in a sound file, as text, subtitles or JSON."""
    from rich.console import Console

    from seqserve.audio.subtitles import clock
    from seqserve.client.fields import TranscribeFields
    from seqserve.contracts.speech import TranscribeReply

    format = format or _format_of(output)
    if output and not output.parent.is_dir():
        raise InvalidRequest(f"Cannot write {output}: create the folder {output.parent} first.")
    fields = TranscribeFields(
        language=language, task=task, prompt=prompt, track=track, vad=vad, model=model, num_beams=num_beams
    )
    if words and format != Format.json:
        raise InvalidRequest("--words needs JSON; end the output's name in .json, or give --format json.")
    fields |= {"words": words, "cues": format in (Format.srt, Format.vtt)}
    prints_as_it_goes = format == Format.txt and not output
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    status = Console(stderr=True, quiet=prints_as_it_goes or not console.is_terminal).status("Transcribing")
    with client.models(model_store, url, api_key) as models:
        events = models.stream(file=sys.stdin.buffer if file == Path("-") else file, **fields)
        with status:
            for event in events:
                if isinstance(event, TranscribeReply):
                    reply = event
                elif prints_as_it_goes:
                    _write(_line(event), None)
                else:
                    status.update(f"Transcribed up to {clock(event.end)}")
    for warning in [*reply.warnings, *([] if reply.segments else ["The recording has no speech."])]:
        console.print(f"warning: {warning}")
    if not prints_as_it_goes:
        _write(_formatted(reply, format), output)


def _format_of(output: Path | None) -> Format:
    try:
        return Format(output.suffix[1:].lower()) if output else Format.txt
    except ValueError:
        raise InvalidRequest("End the output's name in .txt, .srt, .vtt or .json, or give --format.") from None


def _formatted(reply: "TranscribeReply", format: Format) -> str:
    from seqserve.audio import subtitles

    match format:
        case Format.txt:
            return "".join(map(_line, reply.segments))
        case Format.srt:
            return subtitles.srt(reply.cues)
        case Format.vtt:
            return subtitles.vtt(reply.cues)
        case Format.json:
            return reply.model_dump_json() + "\n"


def _line(segment: "Segment") -> str:
    return " ".join(segment.text.split()) + "\n"


def _write(text: str, output: Path | None) -> None:
    if not output:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
        return
    try:
        output.write_bytes(text.encode())
    except OSError as error:
        raise InvalidRequest(f"Cannot write {output}: {error.strerror}.") from None
