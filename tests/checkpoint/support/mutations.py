"""Small random damage to bytes and to JSON."""

import copy
import struct

EDGE_NUMBERS = [0, 1, 2, 8, 9, 31, 32, 255, 2**31, 2**32 - 1, 2**32, 2**56, 2**63, 2**64 - 1]
EDGE_JSON = [*EDGE_NUMBERS, -1, 1.5, 10**30, None, True, "", "F16", "U8", "\x1b", "..", [], {}, [0]]


def mutate_bytes(rng, seed):
    data = bytearray(seed)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at, kind = rng.randrange(len(data)), rng.randrange(5)
        if kind == 0:
            data[at] ^= 1 << rng.randrange(8)
        elif kind == 1:
            data[at] = rng.choice(b'0123456789"[]{},:-\\\0\xff')
        elif kind == 2:
            width = rng.choice((4, 8))
            data[at : at + width] = struct.pack("<Q", rng.choice(EDGE_NUMBERS))[:width]
        elif kind == 3:
            del data[at + 1 : at + rng.choice((2, 9, len(data)))]
        else:
            start = rng.randrange(len(data))
            data[at:at] = data[start : start + rng.randrange(1, 33)]
    return bytes(data)


def places(value):
    keys = range(len(value)) if isinstance(value, list) else value
    for key in keys:
        yield value, key
        if isinstance(value[key], (list, dict)):
            yield from places(value[key])


def mutate_json(rng, original):
    value = copy.deepcopy(original)
    container, key = rng.choice(list(places(value)))
    if rng.random() < 0.2:
        del container[key]
    else:
        container[key] = rng.choice(EDGE_JSON)
    return value
