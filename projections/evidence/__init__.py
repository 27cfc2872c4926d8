"""Evidence for outsiders: checkpoints, proofs and packs, and verifying them."""
