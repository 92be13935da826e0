"""Times a split folder's stream against the unsplit model, with one thread a device.

python bench/pipeline/stream.py MODEL DIR INPUTS.npz [--ray]
"""

import argparse
import os
import statistics
import time

import numpy as np
import onnxsplit

BATCHES, ROUNDS = 24, 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "folder", "inputs"):
        parser.add_argument(name)
    parser.add_argument("--ray", action="store_true")
    args = parser.parse_args()

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    runner = onnxsplit.Pipeline
    if args.ray:
        from onnxsplit.ray import RayPipeline

        runner = RayPipeline
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, feed = onnxruntime.InferenceSession(args.model, options), dict(np.load(args.inputs))
    whole, split = [], []
    with runner(args.folder, threads=1) as pipeline:
        for batches in [4] + [BATCHES] * ROUNDS:  # the first round only warms up
            start = time.perf_counter()
            for _ in range(batches):
                session.run(None, feed)
            middle = time.perf_counter()
            for _ in pipeline.stream([feed] * batches):
                pass
            whole.append(batches / (middle - start))
            split.append(batches / (time.perf_counter() - middle))
    before, after = statistics.median(whole[1:]), statistics.median(split[1:])
    print(f"unsplit {before:.2f} batches/s, streamed {after:.2f} batches/s: {after / before:.2f} times")


if __name__ == "__main__":
    main()
