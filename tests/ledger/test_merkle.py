"""The tree against RFC 6962's own recursive definitions, and the notes' parsers."""

from hashlib import sha256

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger.errors import BadEvidence, BadInput
from ledger.proofs import merkle
from ledger.proofs.notes import Signer, VerifierKey, open_note
from ledger.proofs.tlog import Checkpoint

LEAVES = [sha256(bytes([n])).digest() for n in range(40)]


def split(size):
    return 1 << ((size - 1).bit_length() - 1)


def subtree(start, end):
    if end - start == 1:
        return LEAVES[start]
    middle = start + split(end - start)
    return sha256(b"\x01" + subtree(start, middle) + subtree(middle, end)).digest()


def subproof(old, start, end, is_whole):
    if old == end:
        return [] if is_whole else [subtree(start, end)]
    middle = start + split(end - start)
    if old <= middle:
        return [*subproof(old, start, middle, is_whole), subtree(middle, end)]
    return [*subproof(old, middle, end, False), subtree(start, middle)]


@pytest.mark.parametrize("size", range(1, len(LEAVES)))
def test_every_proof_of_a_small_tree(size):
    root = subtree(0, size)
    assert merkle.root_of(LEAVES[:size]) == root
    for index in range(size):
        path = merkle.inclusion_path(index, size, subtree)
        assert merkle.is_included(LEAVES[index], index, size, path, root)
        assert not merkle.is_included(LEAVES[index + 1], index, size, path, root)

        old = index + 1
        path = merkle.consistency_path(old, size, subtree)
        assert path == subproof(old, 0, size, True)
        assert merkle.is_consistent(old, subtree(0, old), size, root, path)
        assert not merkle.is_consistent(old, LEAVES[-1], size, root, path)

        frontier = merkle.Frontier(index, merkle.frontier_hashes(index, subtree))
        for leaf in LEAVES[index:size]:
            frontier.append(leaf)
        assert frontier.root == root


def test_a_witness_may_sign_too_but_not_instead():
    ours, witness = (Signer(name, Ed25519PrivateKey.generate()) for name in ("log", "witness"))
    text = str(Checkpoint("log", 1, LEAVES[0]))
    cosigned = witness.sign(text) + ours.sign(text).splitlines(keepends=True)[-1]

    assert Checkpoint.open(cosigned, ours.key).size == 1
    with pytest.raises(BadEvidence, match="signed by witness"):
        open_note(witness.sign(text), ours.key)
    with pytest.raises(BadEvidence, match="about the log log"):
        Checkpoint.open(cosigned, witness.key)


def test_a_key_that_was_copied_wrongly_is_named():
    key = str(Signer("log", Ed25519PrivateKey.generate()).key)
    for wrong in (key[:-1], "x" + key, "", key.replace("+", " ")):
        with pytest.raises(BadInput, match="key"):
            VerifierKey.parse(wrong)
