"""The table of tasks."""

from typing import Any

from seqserve.tasks.forecast.file import FORECAST_FILE
from seqserve.tasks.forecast.task import FORECAST
from seqserve.tasks.generate.score import SCORE
from seqserve.tasks.generate.task import GENERATE
from seqserve.tasks.predict import PREDICT
from seqserve.tasks.summarize.task import SUMMARIZE
from seqserve.tasks.task import Task
from seqserve.tasks.transcribe.task import TRANSCRIBE
from seqserve.tasks.translate.file import TRANSLATE_FILE
from seqserve.tasks.translate.task import TRANSLATE


class Tasks:
    """A line for each. The facade inherits them, so a handler finds one as `exchange.inference.translate`."""

    translate = TRANSLATE
    translate_file = TRANSLATE_FILE
    summarize = SUMMARIZE
    generate = GENERATE
    score = SCORE
    transcribe = TRANSCRIBE
    forecast = FORECAST
    forecast_file = FORECAST_FILE
    predict = PREDICT


TASKS: dict[str, Task[Any, Any]] = {task.name: task for task in vars(Tasks).values() if isinstance(task, Task)}
