"""An output in a bucket: a folder of Parquet files, each with one stretch of one input's rows.

The files are their own checkpoint. One is done if its footer can be read, which needs no rename, as buckets have none.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from seqserve.cli.run.record import Record
from seqserve.cli.run.report import Tally
from seqserve.errors import InvalidRequest
from seqserve.rows import buckets, parquet

_RECORD, _SUCCESS = "_seqserve.json", "_SUCCESS"  # readers of Parquet folders pass over such names
_PART = re.compile(r"part-\d{6,}-\d{12}\.parquet")
_FOOTER_KEY = "seqserve"
_REQUESTS_IN_FLIGHT = 16


class FolderRecord(Record):
    part_rows: int


class Part(BaseModel):
    input: int  # its number among the run's inputs
    input_rows: int
    start: int  # the number of its first row in that input
    tally: Tally = Tally()
    models: list[str] = []
    notes: list[str] = []  # for the user, on how its input was read

    @property
    def name(self) -> str:
        """Names sort as the rows do."""
        return f"part-{self.input:06}-{self.start:012}.parquet"


class Folder:
    """Methods raise InvalidRequest if they cannot read, and Unavailable if they cannot write."""

    def __init__(self, address: str) -> None:
        self._address = address if buckets.is_address(address) else buckets.filesystem(address)[1]

    def open(self, record: FolderRecord, restart: bool) -> tuple[FolderRecord, list[Part]]:
        """The record that holds for the folder, and the parts that are done."""
        files = list(buckets.listed(self._address))
        earlier = self._record()
        if not all(earlier and self._is_part(each) for each in files):
            raise InvalidRequest(f"The folder {self} has other files already; empty it, or name another --output.")
        with ThreadPoolExecutor(_REQUESTS_IN_FLIGHT) as pool:
            if earlier and files and not restart:
                if not earlier.is_like(record):
                    raise earlier.changed(record, str(self))
                return earlier, list(filter(None, pool.map(_footer, files)))
            buckets.delete(self._file(_SUCCESS))
            list(pool.map(buckets.delete, files))
        buckets.write(self._file(_RECORD), record.model_dump_json().encode())
        return record, []

    def write(self, part: Part, table: Any) -> None:
        pa = parquet.arrow()
        with pa.parquet.ParquetWriter(content := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
            writer.add_key_value_metadata({_FOOTER_KEY: part.model_dump_json()})
        buckets.write(self._file(part.name), content.getvalue())

    def finish(self) -> None:
        buckets.write(self._file(_SUCCESS), b"")

    def __str__(self) -> str:
        return buckets.public(self._address)

    def _record(self) -> FolderRecord | None:
        with suppress(ValueError):
            if buckets.listed(address := self._file(_RECORD)):
                return FolderRecord.model_validate_json(buckets.read(address))
        return None

    def _is_part(self, address: str) -> bool:
        return bool(_PART.fullmatch(name := buckets.name(address))) and address == self._file(name)

    def _file(self, name: str) -> str:
        return buckets.child(self._address, name)


def _footer(address: str) -> Part | None:
    with buckets.opened(address) as file, suppress(ValueError):  # a kill has torn it
        stated = parquet.arrow().parquet.read_metadata(file).metadata or {}
        return Part.model_validate_json(stated.get(_FOOTER_KEY.encode(), b""))
    return None
