"""The readers' cache: the log as Parquet segments, with an index of names and a Merkle tree."""
