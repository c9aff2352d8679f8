"""Damaging files, and forging ones whose checksums hold. None of it uses the code under test."""

import json
import random
from pathlib import Path

import google_crc32c

import tapewatch.runtime as tw

DAMAGE = (tw.errors.DataLossError, tw.errors.OutOfRangeError)
ODD_VALUES = [None, True, -1, 0, 1, 2, 7, 2**31, 2**62, 10**30, 0.5, "", "x", [], [[]], [0, 0], {}, {"x": 1}]


def flip(path, at, bit=0):
    data = bytearray(Path(path).read_bytes())
    data[at] ^= 1 << bit
    Path(path).write_bytes(data)


def mutations(data, count, seed):
    """Flipped bits, overwritten runs, cuts, insertions and removals."""
    dice = random.Random(seed)
    for _ in range(count):
        at, run = dice.randrange(len(data)), dice.randint(1, 16)
        changed = dice.choice(
            [
                data[:at] + bytes([data[at] ^ 1 << dice.randrange(8)]) + data[at + 1 :],
                data[:at] + dice.randbytes(run) + data[at + run :],
                data[:at] + b"\xff" * run + data[at + run :],
                data[:at],
                data[:at] + dice.randbytes(run) + data[at:],
                data[:at] + data[at + run :],
            ]
        )
        if changed != data:
            yield changed


def split(data):
    length = int.from_bytes(data[:8], "little")
    return json.loads(data[8 : 8 + length]), data[8 + length :]


def sealed(header, body):
    """A file with the right checksum for this header."""
    text = json.dumps(header, separators=(",", ":")).encode()
    start = len(text).to_bytes(8, "little") + text
    return start + body[:-4] + google_crc32c.value(start).to_bytes(4, "little")


def with_content(data, change):
    header, body = split(data)
    content = json.loads(header["__metadata__"]["content"])
    change(content)
    header["__metadata__"]["content"] = json.dumps(content)
    return sealed(header, body)


def make_newer(path):
    header, body = split(Path(path).read_bytes())
    header["__metadata__"]["version"] = "2"
    Path(path).write_bytes(sealed(header, body))


def mutate_json(tree, dice):
    """Drops one value, or replaces it by an odd one or by a copy of another."""
    places, pending = [], [tree]
    while pending:
        holder = pending.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                pending.append(holder[key])
    (holder, key), (other, other_key) = dice.choice(places), dice.choice(places)
    if (roll := dice.random()) < 0.15:
        del holder[key]
    else:
        holder[key] = json.loads(json.dumps(dice.choice(ODD_VALUES) if roll < 0.7 else other[other_key]))
