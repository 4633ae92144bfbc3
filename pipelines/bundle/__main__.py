"""Trains a bundled model from public data, on a CPU or a GPU. The same command resumes.

python -m pipelines.bundle cpnet-lite DATA --work WORK --minutes 14
"""

import argparse
import logging
import sys
from pathlib import Path

from cpnet import LARGE_MODEL as TEACHER
from cpnet.errors import CpnetError
from cpnet.weights import SUFFIX, read_weights
from pipelines.bundle.training import ENCODED_CROPS, MODELS, Mix, corpus, plan, train


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("data", help="the folder that holds the sets of docs/training.md")
    parser.add_argument("--work", type=Path, required=True, help="for prepared data, checkpoints and the weights")
    parser.add_argument("--minutes", type=float, required=True, help="of training")
    parser.add_argument("--teacher", help=f"a model to distil, such as {TEACHER}; without it, only labels teach")
    parser.add_argument("--init", help="a model to go on from")
    parser.add_argument("--mix", help="a model to mix into --init; the front end is then not trained")
    parser.add_argument("--share", type=float, default=0.5, help="of --mix")
    parser.add_argument("--crops", type=int, default=ENCODED_CROPS, help=f"for {TEACHER} on a CPU: how many to encode")
    options = parser.parse_args()
    if options.minutes <= 0 or options.crops <= 0:
        parser.error("--minutes and --crops must be above 0")
    if not 0 < options.share < 1 or (options.mix and not options.init):
        parser.error("--mix needs --init, and a --share between 0 and 1")
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    work = options.work.resolve()
    try:
        teacher = read_weights(options.teacher) if options.teacher else None
        initial = read_weights(options.init) if options.init else None
        mix = Mix(read_weights(options.mix), options.share) if options.mix else None
        setup = plan(options.model, corpus(options.data, work, teacher), options.minutes, initial, mix)
        state = train(setup, options.minutes, work, options.crops, teacher).state
    except CpnetError as error:
        sys.exit(f"Error: {error}")
    out = work / f"{options.model}{SUFFIX}"
    out.write_bytes(setup.weights_file(state.best_weights, state.best_step, state.best_mae))
    print(f"Wrote {out}")


if __name__ == "__main__":
    main()
