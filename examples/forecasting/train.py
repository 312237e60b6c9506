"""Train an LSTM encoder-decoder on one column of a CSV file, and export it as ONNX and as TorchScript."""

import shlex
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import windows
from rich.progress import track
from torch import Tensor, nn

from seqserve.errors import ExportError
from seqserve.export import versions

BATCH = 64
LEARNING_RATE = 1e-2


class Forecaster(nn.Module):
    """It works on changes from the last value, so a trend may leave the range that it was trained on."""

    def __init__(self, hidden: int, horizon: int, scale: float) -> None:
        super().__init__()
        self.encoder = nn.LSTM(1, hidden, batch_first=True)
        self.decoder = nn.LSTM(1, hidden, batch_first=True)
        self.change = nn.Linear(hidden, 1)
        self.horizon, self.scale = horizon, scale

    def forward(self, history: Tensor) -> dict[str, Tensor]:
        history = history.float()  # [rows, steps]; JSON's whole numbers reach TorchScript as int64
        last = history[:, -1:]
        scaled = ((history - last) / self.scale).unsqueeze(2)
        _, state = self.encoder(scaled)
        value, values = scaled[:, -1:], []
        for _step in range(self.horizon):
            output, state = self.decoder(value, state)
            value = value + self.change(output)
            values.append(value[:, :, 0])
        return {"forecast": last + self.scale * torch.cat(values, dim=1)}  # [rows, horizon]


def train(data: windows.Windows, hidden: int, updates: int) -> Forecaster:
    scale = data.error(data.history[:, -1:]) or 1.0
    model = Forecaster(hidden, data.future.shape[1], scale)
    history, future = (torch.tensor(part, dtype=torch.float32) for part in data)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
    for _ in track(range(updates), "Training"):
        rows = torch.randint(len(history), (BATCH,))
        present = ~future[rows].isnan()
        loss = nn.functional.l1_loss(model(history[rows])["forecast"][present], future[rows][present]) / scale
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return model.eval()


def export(model: Forecaster, steps: int, store: Path, name: str) -> list[Path]:
    """A bare file in a version's folder is all that the server needs."""

    def onnx(folder: Path) -> None:
        axes = {"history": {0: "rows", 1: "steps"}, "forecast": {0: "rows"}}
        names = {"input_names": ["history"], "output_names": ["forecast"], "dynamic_axes": axes}
        # The newer exporter fixes an LSTM's length to that of the example.
        torch.onnx.export(model, (torch.zeros(1, steps),), folder / "model.onnx", dynamo=False, **names)

    def torchscript(folder: Path) -> None:
        torch.jit.script(model).save(folder / "model.pt")

    with warnings.catch_warnings(action="ignore"):  # both exporters are deprecated
        return [versions.write(store, name, onnx), versions.write(store, f"{name}-torchscript", torchscript)]


def main() -> None:
    parser = windows.parser(__doc__)
    parser.add_argument("--hidden", type=windows.positive, default=32, help="the size of the LSTMs' state")
    parser.add_argument("--updates", type=windows.positive, default=600, help="batches to train on")
    parser.add_argument("--store", type=Path, default=Path("model_store"), help="the folder of models")
    options = parser.parse_args()
    try:
        versions.model_folder(options.store, options.name)  # refuse a bad name before training
        _, training, held_out = windows.read(options)
        torch.manual_seed(0)
        model = train(training, options.hidden, options.updates)
        folders = export(model, options.steps, options.store, options.name)
    except ExportError as error:
        sys.exit(f"error: {error}")
    with torch.no_grad():
        print(held_out.compare(model(torch.tensor(held_out.history.astype(np.float32)))["forecast"].numpy()))
    shared = [f"--{key}={value}" for key in ("decimal", "steps", "horizon", "name") if (value := vars(options)[key])]
    plot = ["python", str(Path(sys.argv[0]).with_name("plot.py")), str(options.csv), options.column, *shared]
    print(f"Wrote {folders[0]} and {folders[1]}. Next:")
    print(f"  seqserve serve --store {shlex.quote(str(options.store))}\n  {shlex.join(plot)}")


if __name__ == "__main__":
    main()
