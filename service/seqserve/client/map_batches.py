"""A task as a callable for Ray Data's `map_batches`. It does not need Ray."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import seqserve
from seqserve.client import rows
from seqserve.client.models import Models
from seqserve.errors import InvalidRequest
from seqserve.jobs.row_task import BATCH_ROWS, Input, RowTask
from seqserve.rows import Row, output, parquet


class RunBatches:
    """Opens a store once, and gives each batch back with `output`, `flags`, `warnings` and `error`.

    `options` are the task's fields, and `settings` those of `seqserve.open`. With `url`, a server does the work.
    A batch is an Arrow table, a pandas data frame or a dict of numpy arrays. The result is an Arrow table.
    For a task that takes a file, the column holds the file's bytes.
    """

    def __init__(
        self,
        task: str,
        store: str | os.PathLike[str] | None = None,
        *,
        options: Mapping[str, Any] | None = None,
        column: str | None = None,
        url: str | None = None,
        api_key: str | None = None,
        rows_per_request: int = BATCH_ROWS,
        **settings: Any,
    ) -> None:
        self._task = RowTask(task, options or {}, column)
        self._rows_per_request = rows_per_request
        self._versions = rows.OneVersion(self._task)
        self._models = seqserve.connect(url, api_key) if url else seqserve.open(store, **rows.ALONE | settings)

    def __call__(self, batch: Any) -> Any:
        task, table = self._task, _as_table(batch)
        batches = task.batches(map(task.input, cells(task, table)), self._rows_per_request)
        return answered(self._models, task, self._versions, table, batches)

    def close(self) -> None:
        self._models.close()


def cells(task: RowTask, table: Any) -> list[Row]:
    """Of an Arrow table's rows, those that the task reads."""
    task.bind(table.schema.names)
    return list(table.select(sorted(set(task.columns.values()))).to_pylist())


def answered(
    models: Models, task: RowTask, versions: rows.OneVersion, table: Any, batches: Iterator[list[Input]]
) -> Any:
    """An Arrow table, with the results of its rows' `batches` beside them."""
    pa, results = parquet.arrow(), list[Row]()
    rows.run(models, task, versions, batches, 0, lambda batch: results.extend(batch.results))
    kind = parquet.infer_schema(["output"], results).field(0).type
    if all(result["output"] is None for result in results):  # the column's type must agree with other tables'
        kind = {str: pa.string(), float: pa.float64()}.get(task.output_type, pa.null())
    return output.with_results(table, pa.Table.from_batches([parquet.to_batch(results, output.result_schema(kind))]))


def _as_table(batch: Any) -> Any:
    pa = parquet.arrow()
    if isinstance(batch, Mapping):  # Arrow takes only arrays of one axis
        return pa.table({name: each.tolist() if getattr(each, "ndim", 1) > 1 else each for name, each in batch.items()})
    try:
        return pa.table(batch)
    except TypeError:
        raise InvalidRequest("A batch must be an Arrow table, a data frame or a dict of arrays.") from None
