"""`seqserve translate`: files or standard input, through a server or with a store of its own."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from seqserve.cli import client


class Split(StrEnum):
    sentences = "sentences"
    paragraphs = "paragraphs"
    none = "none"


class Checks(StrEnum):
    repair = "repair"
    warn = "warn"
    off = "off"


def command(
    target: Annotated[str, typer.Option("--target", "--to", "-t", help="One or more languages, such as de or de,fr.")],
    files: Annotated[
        list[Path] | None, typer.Argument(allow_dash=True, help="Files or folders. By default, standard input.")
    ] = None,
    source: Annotated[str | None, typer.Option("--source", "--from", "-s", help="By default it is detected.")] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", help="A path, which may have {target}, {name}, {stem}, {suffix} and {parent}."),
    ] = None,
    format: Annotated[str | None, typer.Option(help="Such as text, po or json. By default, that of the name.")] = None,
    keep_existing: Annotated[
        bool, typer.Option("--keep-existing", help="Translate only what the output lacks.")
    ] = False,
    memory: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="A TMX file that remembers translations and people's corrections."),
    ] = None,
    include: Annotated[list[str] | None, typer.Option(help="Translate only these keys, such as 'menu.*'.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="Do not translate these keys.")] = None,
    protect: Annotated[list[str] | None, typer.Option(help="A regular expression for text that must stay.")] = None,
    fail_on_flags: Annotated[bool, typer.Option("--fail-on-flags", help="Exit with 1 if anything is flagged.")] = False,
    glossary: Annotated[str | None, typer.Option(help="A CSV or TSV file of terms, or a stored glossary's id.")] = None,
    columns: Annotated[str | None, typer.Option(help="The columns of a table to translate, with commas.")] = None,
    ignore_tags: Annotated[str | None, typer.Option(help="XML elements to leave alone, with commas.")] = None,
    attributes: Annotated[
        bool, typer.Option("--attributes", help="In HTML, also translate alt, title and the like, and set lang.")
    ] = False,
    split: Annotated[Split, typer.Option(help="Use paragraphs for text with wrapped lines.")] = Split.sentences,
    checks: Annotated[Checks | None, typer.Option(help="For a translation that fails a check.")] = None,
    encoding: Annotated[str | None, typer.Option(help="If not UTF-8, UTF-16 or Windows-1252.")] = None,
    model: Annotated[str | None, typer.Option(help="By default the languages choose it.")] = None,
    num_beams: Annotated[int | None, typer.Option(min=1, help="4 is better and slower than 1.")] = None,
    model_store: client.Store = None,
    url: client.AnyUrl = None,
    api_key: client.ApiKey = None,
) -> None:
    """Translate files or standard input, changing only their text for people."""
    from seqserve.cli.translate import glossary_file, jobs, runner
    from seqserve.cli.translate.memory_file import MemoryFile

    targets = list(dict.fromkeys(each.strip() for each in target.split(",") if each.strip())) or [target]
    read = [Path(each) for each in (memory, glossary) if each]
    planned = jobs.plan(files or [jobs.STANDARD], targets, output, keep_existing, read)
    glossaries = {each: glossary and glossary_file.read(glossary, source, each) for each in targets}
    fields = {"source": source, "model": model, "num_beams": num_beams, "split": split.value}
    fields |= {"checks": checks and checks.value, "attributes": attributes or None}
    options = runner.Options(
        fields | {"ignore_tags": ignore_tags and [tag.strip() for tag in ignore_tags.split(",")]},
        glossaries,
        format,
        columns,
        encoding,
        keep_existing,
        {name: given for name, given in {"include": include, "exclude": exclude, "protect": protect}.items() if given},
        MemoryFile(memory) if memory else None,
        fail_on_flags,
    )
    with client.models(model_store, url, api_key) as models:
        if not runner.run(models, planned, options):
            raise typer.Exit(1)
