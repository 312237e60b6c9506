"""Experiments on a tensor model: what runs, whether two models agree, and what may share a batch."""

import operator
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqserve.contracts.messages import Batching, TensorSpec
from seqserve.contracts.tensors import DATATYPES, FLOATS, Arrays
from seqserve.engine.tensor import rows, samples
from seqserve.errors import ModelError
from seqserve.runtimes import brief
from seqserve.runtimes.model import TensorModel
from seqserve.store.config import Padding

# Of a value's own size plus that of a typical value of its tensor.
_TOLERANCES = {"FP64": 1e-6, "FP32": 3e-4, "FP16": 1e-2, "BF16": 5e-2}
_LOW_PRECISION_TOLERANCE = 5e-2
_MIN_SCALE = 2e-3  # an output that should be zero is all rounding error
_MIN_ROW_DIFFERENCE = 10  # in tolerances; between closer rows, a leak from one to another could pass as rounding
_FINE_TOLERANCE_SHARE = 3e-3  # of the usual tolerance, for outputs that vary little around a large mean
# A model that scales its inputs, from sales or pressures, answers alike to all that are near zero.
_MAGNITUDES = (30, 1e3, 3e4, 1e6, 1e8)
# No size is a multiple of a small one, since a reshape to a fixed size would accept a multiple.
_OTHER_SIZES: list[Callable[[int], int]] = [
    *(partial(operator.add, more) for more in (1, 2, 8, 16, 32, 64)),
    lambda size: size - 1 if size > 2 else size + 3,
]


class FixedSize(Exception):
    """An axis that should be variable runs at one size only. The message says which, for the operator."""


class Case(NamedTuple):
    inputs: Arrays
    outputs: Arrays
    varied: bool = True  # rows differ in every input


class Trials:
    """Every run draws on one budget of seconds. TimeoutError says that it is spent."""

    def __init__(self, seconds: float) -> None:
        self._seconds = self._left = seconds
        self.refusals: list[str] = []  # why inputs did not run

    def run(self, model: TensorModel, inputs: Arrays) -> Arrays:
        if self._left <= 0:
            raise TimeoutError
        began = time.monotonic()
        try:
            return model.run(inputs, self._seconds)
        finally:
            self._left -= time.monotonic() - began

    def generated(self, model: TensorModel) -> list[Case]:
        """Cases for each signature that the model accepts. Raises FixedSize if each of those has one."""
        guessing = any(spec.shape is None for spec in model.inputs)
        sizes = samples.SIZES_FOR_GUESSES if guessing else samples.SIZES
        cases: list[Case] = []
        faults = []
        for specs in samples.signatures(model.inputs, model.likely_shapes()):
            found = self._at_two_shapes(model, specs, sizes, samples.VARIED_INTEGERS)
            if not found and not guessing:
                found = self._at_two_shapes(model, specs, sizes, samples.CONSTANT_INTEGERS)
            if found:
                faults.append(self._fixed_size(model, specs, found, _OTHER_SIZES))
            cases += found
            if guessing and cases and self._left < 0.8 * self._seconds:
                break  # the rest of the time is for checking what was found
        if faults and all(faults):
            raise FixedSize(faults[0])
        return cases

    def given(self, model: TensorModel, inputs: list[Arrays]) -> list[Case]:
        """Cases from the operator's samples, or none if one of those does not run. Raises FixedSize."""
        if len(cases := self.cases(model, inputs)) < len(inputs):
            return []
        cases = self._with_first_row(model, cases)
        if cases and (fault := self._fixed_size(model, model.inputs, cases, [lambda size: 2 * size, *_OTHER_SIZES])):
            raise FixedSize(fault)
        return cases

    def cases(self, model: TensorModel, inputs: Iterable[Arrays], varied: bool = True) -> list[Case]:
        """A case for each of the inputs on which the model runs."""
        cases = []
        for each in inputs:
            try:
                cases.append(Case(each, self.run(model, each), varied))
            except (TimeoutError, ModelError):
                raise
            except Exception as error:
                self.refusals.append(brief(error))
        return cases

    def disagreement(self, model: TensorModel, cases: list[Case]) -> str | None:
        """How the model's outputs differ from those of the cases, if they do."""
        for case in cases[:1] * model.warm_runs + cases:
            outputs = self.run(model, case.inputs)
            if (fault := differ(outputs, case.outputs)) and (
                not model.is_low_precision() or differ(outputs, case.outputs, True)
            ):
                return fault
        return None

    def batching(self, model: TensorModel, cases: list[Case], padding: Padding | None) -> list[Batching]:
        """For each set of ranks, evidence from every case that it can batch, or nothing."""
        by_ranks: dict[tuple[int, ...], list[Case]] = {}
        for case in cases:
            if case.varied and rows.with_rows(case.inputs, model.inputs)[1] > 1:
                by_ranks.setdefault(tuple(rows.ranks(case.inputs, model.inputs)), []).append(case)
        found = []
        for ranks, group in by_ranks.items():
            axes = self._row_axes(model, group[0])
            if (
                axes
                and all(self._row_axes(model, case) == axes for case in group[1:])
                and self._is_evidence(model, group, axes)
            ):
                padded = bool(padding and all(self._ignores_padding(model, case, padding) for case in group))
                found.append(Batching(list(ranks), axes, padded))
        return found

    def _fixed_size(
        self, model: TensorModel, specs: list[TensorSpec], cases: list[Case], changes: list[Callable[[int], int]]
    ) -> str | None:
        """Vary the variable first axes, and then the other variable axes, where the cases have not."""
        inputs = cases[0].inputs
        shapes = {spec.name: spec.shape for spec in specs if spec.shape and spec.name in inputs}
        for is_first in (False, True):
            axes = {
                name: chosen
                for name, shape in shapes.items()
                if (chosen := [axis for axis, size in enumerate(shape) if size == -1 and (axis == 0) == is_first])
            }
            seen = {tuple(case.inputs[name].shape[axis] for name in axes for axis in axes[name]) for case in cases}
            others = (samples.resized(inputs, axes, change) for change in changes)
            if axes and len(seen) == 1 and not any(self.cases(model, [each]) for each in others):
                where = ", ".join(f"{name} {list(inputs[name].shape)} on axis {axes[name][0]}" for name in axes)
                return (
                    f"It runs at only one size of an axis that should be variable: {where}. That size was probably "
                    "fixed when it was exported; export it again, or state the size under `inputs` in model.yaml. "
                    f"At another size it said: {self.refusals[-1]}"
                )
        return None

    def _is_evidence(self, model: TensorModel, cases: list[Case], axes: dict[str, int]) -> bool:
        """Rows that all give one answer would agree in any batch, so look for inputs that tell them apart."""
        if _rows_differ(cases, axes, _MIN_ROW_DIFFERENCE):
            return True
        tried = list(cases)
        for factor in _MAGNITUDES:
            larger = self.cases(model, [samples.magnified(case.inputs, factor) for case in cases])
            if any(self._row_axes(model, case) != axes for case in larger):
                return False
            if _rows_differ(larger, axes, _MIN_ROW_DIFFERENCE):
                return True
            tried += larger
        if _rows_differ(tried, axes):
            return True
        differs = _rows_differ(tried, axes, _MIN_ROW_DIFFERENCE * _FINE_TOLERANCE_SHARE)
        return differs and all(self._row_axes(model, case, _FINE_TOLERANCE_SHARE) == axes for case in tried)

    def _at_two_shapes(
        self, model: TensorModel, specs: list[TensorSpec], sizes: list[tuple[int, int]], ranges: list[tuple[int, int]]
    ) -> list[Case]:
        cases: list[Case] = []
        for pair in sizes:
            seeds = enumerate(ranges, start=len(ranges) if cases else 0)
            inputs = (samples.generate(specs, pair, integers, seed) for seed, integers in seeds)
            found = self.cases(model, inputs, varied=ranges is samples.VARIED_INTEGERS)
            if cases and found:
                return cases + found
            cases += self._with_first_row(model, found)
        return cases

    def _with_first_row(self, model: TensorModel, cases: list[Case]) -> list[Case]:
        """One row is the commonest request, and where broadcasting goes wrong."""
        names, count = rows.with_rows(cases[0].inputs, model.inputs) if cases else ([], 0)
        if count < 2:
            return cases
        first = {name: array[:1] if name in names else array for name, array in cases[0].inputs.items()}
        return cases + self.cases(model, [first])

    def _row_axes(self, model: TensorModel, case: Case, share: float = 1) -> dict[str, int] | None:
        """Run the rows apart. Return the axis along which each output's parts make up the whole, if all have one."""
        names, count = rows.with_rows(case.inputs, model.inputs)
        cuts = sorted({*range(min(count, 4)), count})
        pieces = [
            {name: array[start:end] if name in names else array for name, array in case.inputs.items()}
            for start, end in pairwise(cuts)
        ]
        parts = [part.outputs for part in self.cases(model, pieces)]
        if len(parts) < len(pieces) or any(part.keys() != case.outputs.keys() for part in parts):
            return None
        axes = {}
        for name, whole in case.outputs.items():
            for axis in (axis for axis, size in enumerate(whole.shape) if size == count):
                expected = rows.split({name: whole}, np.diff(cuts).tolist(), {name: axis})
                pairs = zip(parts, expected, strict=True)
                if not any(differ({name: part[name]}, want, share=share) for part, want in pairs):
                    axes[name] = axis
                    break
            else:
                return None
        return axes

    def _ignores_padding(self, model: TensorModel, case: Case, padding: Padding) -> bool:
        if not set(padding.inputs) <= set(rows.with_rows(case.inputs, model.inputs)[0]):
            return False
        for extra in (1, 6):
            padded = dict(case.inputs)
            try:
                for name, value in padding.inputs.items():
                    padded[name] = rows.pad(padded[name], padding.axis, padded[name].shape[padding.axis] + extra, value)
                if differ(rows.cut(self.run(model, padded), case.inputs, padding), case.outputs):
                    return False
            except TimeoutError:
                raise
            except Exception:
                return False
        return True


def differ(outputs: Arrays, expected: Arrays, low_precision: bool = False, share: float = 1) -> str | None:
    """Say how outputs differ from those expected by more than rounding, or that `share` of it, if they do."""
    if outputs.keys() != expected.keys():
        return f"the outputs are {', '.join(outputs)} instead of {', '.join(expected)}"
    for name, want in expected.items():
        got, datatype = outputs[name], DATATYPES[want.dtype]
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"{name} is {got.dtype} {list(got.shape)} instead of {want.dtype} {list(want.shape)}"
        if datatype not in FLOATS:
            if not np.array_equal(got, want):
                return f"{name} has other values"
            continue
        got, want = got.astype(np.float64), want.astype(np.float64)
        sizes = np.abs(want[np.isfinite(want) & (want != 0)])
        typical = max(float(np.median(sizes)) if sizes.size else 0.0, _MIN_SCALE)
        tolerance = share * (_LOW_PRECISION_TOLERANCE if low_precision else _TOLERANCES[datatype])
        wrong = ~np.isclose(got, want, tolerance, tolerance * typical, equal_nan=True)
        if wrong.any():
            return f"{name} has {got[wrong][0]:.6g} instead of {want[wrong][0]:.6g}"
    return None


def _rows_differ(cases: list[Case], axes: dict[str, int], share: float = 1) -> bool:
    for case in cases:
        for name, array in case.outputs.items():
            first, *others = np.moveaxis(array, axes[name], 0)[:, None]
            if any(differ({name: other}, {name: first}, share=share) for other in others):
                return True
    return False
