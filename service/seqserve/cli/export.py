"""`seqserve export`: write the next version of a model."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from seqserve.contracts import addresses


def command(
    source: Annotated[
        str,
        typer.Argument(
            help="A hub id such as google-t5/t5-small, an .onnx file, an .argosmodel, or a folder: a checkpoint, "
            "a LoRA adapter, an Optimum export or a CTranslate2 model."
        ),
    ],
    store: Annotated[Path, typer.Option(envvar="SEQSERVE_STORE", help="A folder or a bucket.")] = Path("model_store"),
    name: Annotated[str | None, typer.Option(help="The model's name; by default the source's last part.")] = None,
    format: Annotated[Literal["onnx", "torchscript"], typer.Option(help="The runtime to serve it with.")] = "onnx",
    precision: Annotated[
        Literal["float32", "int8", "float16"], typer.Option(help="int8 is for ONNX on a CPU, and float16 for GPUs.")
    ] = "float32",
    revision: Annotated[str | None, typer.Option(help="A branch, tag or commit on the hub.")] = None,
    base: Annotated[str | None, typer.Option(help="An adapter's base model; by default the one it names.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Write a version even if nothing has changed.")] = False,
    cache_dir: Annotated[
        Path | None, typer.Option(envvar="SEQSERVE_CACHE_DIR", help="For downloads; by default the hub's cache.")
    ] = None,
) -> None:
    """Convert a checkpoint into the next version of a model. Set HF_TOKEN for a private one on the hub."""
    from rich.console import Console
    from rich.progress import Progress

    from seqserve.export import export_checkpoint

    bar = Progress(console=Console(stderr=True))

    def show(stage: str, fraction: float) -> None:
        if not bar.task_ids:  # not earlier: downloads draw their own bars
            bar.start()
            bar.add_task(stage, total=1)
        bar.update(bar.task_ids[0], description=stage, completed=fraction)

    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # unwinds, and so cleans up
    try:
        if source.lower().endswith(".onnx") and not Path(source).is_dir():
            from seqserve.export import export_tensor_model

            exported = export_tensor_model(source, store, name=name, format=format, precision=precision, force=force)
        else:
            exported = export_checkpoint(
                source,
                store,
                name=name,
                format=format,
                precision=precision,
                revision=revision,
                base=base,
                force=force,
                cache_dir=cache_dir,
                progress=show,
            )
    finally:
        if bar.task_ids:
            bar.stop()
    if exported.report:
        print(exported.report)
    for warning in exported.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    folder = addresses.locate(exported.folder)
    if exported.written:
        print(f"Wrote {folder}. Serve it with: seqserve serve --store {addresses.locate(store)}")
    else:
        print(f"{folder} is up to date; --force exports it again.")
