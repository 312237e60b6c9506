"""Which versions may take traffic. It follows from the store's versions and their scores, so replicas agree."""

from collections.abc import Mapping

from seqserve.contracts.evaluation import Evaluation
from seqserve.store.examples import FILE_NAME


def held_back(evaluations: Mapping[int, Evaluation], max_drop: float) -> dict[int, str]:
    """Those that may not, each with the reason. From the lowest up, each is compared with the last that passed."""
    held: dict[int, str] = {}
    passed: int | None = None
    for number, new in sorted(evaluations.items()):
        if new.fault:
            held[number] = f"Version {number} is held back, since it cannot be scored. {new.fault}"
        elif passed is not None and round((old := evaluations[passed]).points - new.points, 6) > max_drop:
            unanswered = f" It did not answer {new.unanswered} of them." if new.unanswered else ""
            held[number] = (
                f"Version {number} is held back: its {new.metric} on the examples of {FILE_NAME} is "
                f"{abs(new.points):.1f} against {abs(old.points):.1f} for version {passed}, and `max_drop` is "
                f"{max_drop:g}.{unanswered} To serve it anyway, set `versions: [{number}]` in model.yaml."
            )
        else:
            passed = number
    return held
