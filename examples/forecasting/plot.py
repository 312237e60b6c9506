"""Ask a running server for the held-out forecasts and the next one, and plot them beside the series."""

import os
import sys
from pathlib import Path

import httpx
import numpy as np
import windows
from matplotlib.figure import Figure

ROWS = 256  # in a request


def forecast(url: str, model: str, history: np.ndarray) -> np.ndarray:
    headers = {"Authorization": f"Bearer {key}"} if (key := os.environ.get("SEQSERVE_API_KEY")) else {}
    rows = []
    for start in range(0, len(history), ROWS):
        request = {"model": model, "inputs": {"history": history[start : start + ROWS].tolist()}}
        try:
            reply = httpx.post(f"{url.rstrip('/')}/v1/predict", json=request, headers=headers, timeout=60).json()
        except (httpx.HTTPError, ValueError) as error:
            sys.exit(f"error: no seqserve answers at {url} ({error}); start `seqserve serve` or pass --url.")
        if "outputs" not in reply:
            sys.exit(f"error: {reply.get('error', reply)}")
        rows += reply["outputs"]["forecast"]
    return np.array(rows, float)


def main() -> None:
    parser = windows.parser(__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="the server")
    parser.add_argument("--output", type=Path, default=Path("forecast.png"), help="the picture to write")
    options = parser.parse_args()
    values, _, held_out = windows.read(options)
    steps, horizon = options.steps, options.horizon
    served = forecast(options.url, options.name, held_out.history)
    if served.shape[1] != horizon:
        sys.exit(f"error: the model forecasts {served.shape[1]} values; pass --horizon {served.shape[1]}.")
    print(held_out.compare(served))

    # Forecasts end to end over the held-out part, and one past the end of the series.
    ends = np.arange(len(values), len(values) - len(served) - horizon, -horizon)
    shown = forecast(options.url, options.name, np.stack([windows.filled(values)[end - steps : end] for end in ends]))
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots()
    first = ends[-1] - steps
    axes.plot(range(first, len(values)), values[first:], color="0.45", linewidth=1, label="observed")
    lines = axes.plot(ends + np.arange(horizon)[:, None], shown.T, color="tab:orange", marker=".", markersize=3)
    lines[0].set_label(f"served forecasts of {horizon} steps")
    axes.set(xlabel="time step", ylabel=options.column.replace("$", r"\$"))
    axes.legend()
    figure.savefig(options.output, dpi=120)
    print(f"Next {horizon} values: {' '.join(f'{value:.6g}' for value in shown[0])}\nWrote {options.output}.")


if __name__ == "__main__":
    main()
