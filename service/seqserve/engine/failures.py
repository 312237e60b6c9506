"""The failures that several engines give, in the same words."""

from seqserve.contracts.messages import Failed


def nan_output(job_id: int) -> Failed:
    return Failed(job_id, "internal", "The model gave NaN for this input; try it in float32.")


def over_budget(job_id: int, needed_bytes: int, budget_bytes: int) -> Failed:
    return Failed(
        job_id,
        "too_large",
        f"This input needs {needed_bytes / 2**20:.1f} MiB of decoding state and a worker has "
        f"{budget_bytes / 2**20:.1f} MiB; shorten it, lower num_beams or max_new_tokens, or raise `memory` in "
        "model.yaml.",
    )
