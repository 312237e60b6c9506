"""A task as a callable for Ray Data's `map_batches`. It does not need Ray."""

import os
from collections.abc import Mapping
from typing import Any

import seqserve
from seqserve.client import rows
from seqserve.errors import InvalidRequest
from seqserve.jobs.row_task import BATCH_ROWS, RowTask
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
        task, table, results = self._task, _as_table(batch), list[Row]()
        task.bind(table.schema.names)
        cells = table.select(sorted(set(task.columns.values()))).to_pylist()
        batches = task.batches(map(task.input, cells), self._rows_per_request)
        rows.run(self._models, task, self._versions, batches, 0, lambda batch: results.extend(batch.results))
        return with_results(task, table, results)

    def close(self) -> None:
        self._models.close()


def with_results(task: RowTask, table: Any, results: list[Row]) -> Any:
    """An Arrow table, with the results of its rows beside them."""
    pa, kind = parquet.arrow(), parquet.infer_schema(["output"], results).field(0).type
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
