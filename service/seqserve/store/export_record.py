"""`export.json`: how `seqserve export` made a tensor model's version. One that was copied into the store has none."""

from pathlib import Path

from pydantic import BaseModel

from seqserve.store.forecasters import ForecastConfig
from seqserve.store.manifest import Precision

FILE_NAME = "export.json"


class ExportRecord(BaseModel):
    origin: dict[str, str]  # source and options, to tell whether exporting again would change anything
    precision: Precision
    report: str | None = None  # how far int8 is from float32
    forecast: ForecastConfig | None = None  # of a checkpoint that forecasts

    def write(self, folder: Path) -> None:
        (folder / FILE_NAME).write_text(self.model_dump_json(indent=1, exclude_none=True) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "ExportRecord | None":
        """None also for another program's file of that name."""
        try:
            return cls.model_validate_json((folder / FILE_NAME).read_bytes())
        except (OSError, ValueError):
            return None
