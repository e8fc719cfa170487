"""`register_many` on the `cpu` backend beside a loop over `register`: `python -m bench.lock_step`."""

import numpy as np

import gpureg
from bench.workloads import best_seconds, turned_pairs

PAIRS = 256


def row(side: int) -> str:
    """One size of image, as a row of a Markdown table."""
    fixed, moving, _ = turned_pairs(side, PAIRS)

    def loop() -> list[gpureg.Registration]:
        return [gpureg.register(*pair, backend="cpu") for pair in zip(fixed, moving, strict=True)]

    def together() -> list[gpureg.Registration]:
        return gpureg.register_many(fixed, moving, backend="cpu")

    same = np.array_equal(*([result.transform.matrix for result in job()] for job in (loop, together)))
    times = " | ".join(f"{1e3 * best_seconds(job, warm=False) / PAIRS:.1f} ms" for job in (together, loop))
    return f"| {PAIRS} pairs of {side}² | {times} | {'yes' if same else 'NO'} |"


if __name__ == "__main__":
    print("| Job | `register_many`, a pair | A loop over `register` | The same bits |\n|---|---|---|---|")
    for side in (160, 512):
        print(row(side), flush=True)
