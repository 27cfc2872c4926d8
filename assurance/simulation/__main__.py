"""A worker process: run one round, and print its failure, or null."""

import sys

import msgspec

from assurance.simulation.rounds import run_round

if __name__ == "__main__":
    start, stop, folder = sys.argv[1:]
    sys.stdout.buffer.write(msgspec.json.encode(run_round(range(int(start), int(stop)), folder)))
