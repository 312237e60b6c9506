"""`seqserve evaluate`: score a model's versions side by side on the user's examples."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seqserve.cli.fields import parse
from seqserve.errors import InvalidRequest, NotFound

if TYPE_CHECKING:
    from seqserve.store.examples import Example
    from seqserve.store.registry import StoredModel


def command(
    model: Annotated[str, typer.Argument(help="The model's name in the store.")],
    versions: Annotated[
        str | None, typer.Option(help="Such as 1,2. Each is compared with the first. By default the last two.")
    ] = None,
    examples: Annotated[
        Path | None, typer.Option(help="JSON lines of a request's fields and a `reference`; by default the model's.")
    ] = None,
    input: Annotated[Path | None, typer.Option(help="Instead of --examples: a text on each line.")] = None,
    reference: Annotated[Path | None, typer.Option(help="The right output for each line of --input.")] = None,
    stated: Annotated[
        list[str] | None, typer.Option("--set", help="A field of every request, such as target=de. Repeatable.")
    ] = None,
    store: Annotated[
        str, typer.Option("--store", "--model-store", envvar="SEQSERVE_STORE", help="A folder or a bucket.")
    ] = "model_store",
    show: Annotated[int, typer.Option(min=0, help="How many of the examples that differ most to show.")] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Score versions of a model on your examples, and say whether they differ by more than chance."""
    import asyncio

    from rich.console import Console

    from seqserve.app import evaluating
    from seqserve.contracts.settings import read_settings
    from seqserve.evaluation import report
    from seqserve.evaluation.suite import Suite
    from seqserve.store.examples import FILE_NAME, read

    if bool(input) != bool(reference) or (examples and input):
        raise InvalidRequest("Give either --examples, or both --input and --reference.")
    settings = read_settings({"store": store, "poll_interval": 0, "result_cache": 0})
    stored, fields = evaluating.find(settings, model), parse("--set", stated)
    numbers = _numbers(versions, stored)
    if not (path := input or examples or (stored.examples and stored.examples.path)):
        raise InvalidRequest(f"{model!r} has no {FILE_NAME}; give --examples, or --input and --reference.")
    found = _paired(path, reference, "text" if "target" in fields else "input") if reference else read(path)
    suite, results = Suite([each._replace(fields=each.fields | fields) for each in found], path.name), {}
    for number in numbers:
        with Console(stderr=True).status(f"Running version {number}"):
            results[str(number)] = asyncio.run(evaluating.run(settings, stored, number, suite))
    built = report.build(model, suite, results, show)
    typer.echo(json.dumps(built, indent=2, ensure_ascii=False) if as_json else report.as_text(built, suite))


def _numbers(stated: str | None, model: "StoredModel") -> list[int]:
    known = {str(number): number for number in sorted(model.versions)}
    asked = (stated or "").replace(",", " ").split() or list(known)[-2:]
    for each in asked:
        if each not in known:
            raise NotFound(f"The model {model.name!r} has no version {each!r}; it has {', '.join(known)}.")
    return [known[each] for each in dict.fromkeys(asked)]


def _paired(inputs: Path, references: Path, field: str) -> list["Example"]:
    from seqserve.store.examples import Example, read_lines

    texts, expected = read_lines(inputs), read_lines(references)
    if len(texts) != len(expected):
        raise InvalidRequest(
            f"{inputs.name} has {len(texts)} lines and {references.name} has {len(expected)}; give one for each."
        )
    pairs = enumerate(zip(texts, expected, strict=True), 1)
    if not (found := [Example(line, {field: text}, right) for line, (text, right) in pairs if text.strip()]):
        raise InvalidRequest(f"{inputs.name} is empty; put a text on each line.")
    return found
