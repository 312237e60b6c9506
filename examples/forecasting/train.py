"""Train an LSTM encoder-decoder on one column of a table, and export it as ONNX and as TorchScript."""

import argparse
import shlex
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from rich.progress import track
from torch import Tensor, nn

from seqserve.contracts.forecasts import ForecastFileRequest
from seqserve.errors import InvalidRequest, SeqserveError
from seqserve.export import versions
from seqserve.series import table
from seqserve.series.history import History

BATCH = 64
LEARNING_RATE = 1e-2
HELD_OUT = 0.2  # the share at the end of the series that training never sees


class Forecaster(nn.Module):
    """From history [rows, steps] to forecast [rows, horizon]. The server fills the gaps and does the scaling."""

    def __init__(self, hidden: int, horizon: int) -> None:
        super().__init__()
        self.encoder = nn.LSTM(1, hidden, batch_first=True)
        self.decoder = nn.LSTM(1, hidden, batch_first=True)
        self.change = nn.Linear(hidden, 1)
        self.horizon = horizon

    def forward(self, history: Tensor) -> Tensor:
        _, state = self.encoder(history.unsqueeze(2))
        value, values = history[:, -1:].unsqueeze(2), []
        for _step in range(self.horizon):
            output, state = self.decoder(value, state)
            value = value + self.change(output)
            values.append(value[:, :, 0])
        return torch.cat(values, dim=1)


def examples(series: History, steps: int, horizon: int) -> tuple[Tensor, Tensor]:
    """Histories and what followed them, prepared as `export` tells the server to prepare a request."""
    count = len(series) - max(round(HELD_OUT * len(series)), horizon)
    if count < steps + horizon:
        raise InvalidRequest(f"{len(series)} values are too few; lower --steps ({steps}) or --horizon ({horizon}).")
    windows = sliding_window_view(series.previous(series.positions[0] + np.arange(count)), steps + horizon)
    windows = windows[np.ptp(windows[:, :steps], axis=1) > 0]
    if not len(windows):
        raise InvalidRequest("The series never changes, so there is nothing to learn.")
    history = windows[:, :steps]
    scaled = torch.tensor((windows - history.mean(1, keepdims=True)) / history.std(1, keepdims=True)).float()
    return scaled[:, :steps], scaled[:, steps:]


def train(history: Tensor, future: Tensor, hidden: int, updates: int) -> Forecaster:
    model = Forecaster(hidden, future.shape[1])
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
    for _ in track(range(updates), "Training"):
        rows = torch.randint(len(history), (BATCH,))
        optimizer.zero_grad()
        nn.functional.l1_loss(model(history[rows]), future[rows]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return model.eval()


def export(model: Forecaster, steps: int, store: Path, name: str) -> None:
    """A bare file in a version's folder and one line of model.yaml are all that the server needs."""

    def onnx(folder: Path) -> None:
        axes = {"history": {0: "rows", 1: "steps"}, "forecast": {0: "rows"}}
        names = {"input_names": ["history"], "output_names": ["forecast"], "dynamic_axes": axes}
        # The newer exporter fixes an LSTM's length to that of the example.
        torch.onnx.export(model, (torch.zeros(1, steps),), folder / "model.onnx", dynamo=False, **names)

    def torchscript(folder: Path) -> None:
        torch.jit.script(model).save(folder / "model.pt")

    line = f"forecast: {{context: {steps}, missing: previous, scale: standard}}"
    for own_name, save in (name, onnx), (f"{name}-torchscript", torchscript):
        with warnings.catch_warnings(action="ignore"):  # both exporters are deprecated
            folder = versions.write(store, own_name, save)
        print(f"Wrote {folder}.")
        if not (settings := folder.with_name("model.yaml")).exists():
            settings.write_text(f"{line}\n")
        elif line not in settings.read_text():
            print(f"{settings} was left as it is; it needs `{line}`.")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("file", type=Path, help="CSV or Parquet, with a row for each time")
    parser.add_argument("column", help="the column's name, or its number from 1")
    parser.add_argument("--decimal", choices=".,", help="the decimal mark, where the file does not show it")
    parser.add_argument("--date-order", choices=("dmy", "mdy"), help="where the dates do not show it")
    parser.add_argument("--steps", type=positive, default=52, help="values that the model reads")
    parser.add_argument("--horizon", type=positive, default=12, help="values that it forecasts")
    parser.add_argument("--hidden", type=positive, default=32, help="the size of the LSTMs' state")
    parser.add_argument("--updates", type=positive, default=600, help="batches to train on")
    parser.add_argument("--name", default="forecast", help="the model's name in the store")
    parser.add_argument("--store", type=Path, default=Path("model_store"), help="the folder of models")
    options = parser.parse_args(arguments)
    versions.model_folder(options.store, options.name)  # refuse a bad name before training
    reading = {name: vars(options)[name] for name in ("column", "decimal", "date_order")}
    series = table.read(options.file, ForecastFileRequest(file=b"", name=options.file.name, **reading)).histories[0]
    print(f"Read {len(series)} values, {len(series) - len(series.values)} of them missing.")
    torch.manual_seed(0)
    model = train(*examples(series, options.steps, options.horizon), options.hidden, options.updates)
    export(model, options.steps, options.store, options.name)
    flags = reading | {"model": options.name, "model_store": options.store, "plot": "forecast.png"}
    flags["windows"] = max(round(HELD_OUT * len(series)) // options.horizon, 1)
    stated = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items() if value]
    command = shlex.join(["seqserve", "forecast", str(options.file), "--backtest", *stated])
    print(f"To test it on the part that was held out:\n  {command}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except SeqserveError as error:
        sys.exit(f"error: {error}")
