"""A reader written from docs/file-format.md alone. It imports nothing of tash_index."""

import json
import math
import struct

import numpy as np
import xxhash


def sealed(data):
    """The bytes with the checksum that they should have."""
    body, version, footer_length = data[:-26], data[-22:-18], data[-10:-6]
    digests = b"".join(xxhash.xxh3_64_digest(body[at : at + 2**20]) for at in range(0, len(body), 2**20))
    checksum = xxhash.xxh3_64_intdigest(digests + version + footer_length)
    return bytes(data[:-18] + struct.pack("<Q", checksum) + data[-10:])


def contents_of(data):
    offset, length = struct.unpack("<QQ", data[-42:-26])
    return json.loads(data[offset : offset + length])


def arrays_of(data):
    return {
        entry["name"]: np.frombuffer(
            data, entry["dtype"], math.prod(entry["shape"]), entry["offset"]
        ).reshape(entry["shape"])
        for entry in contents_of(data)["arrays"]
    }


def items_of(data):
    """The live items' ids, keys, code bits, vectors by their codes, and vectors by the rerank store."""
    tree, arrays = contents_of(data)["tree"], arrays_of(data)
    layout, count = tree["layout"], tree["ids"]["rows"]
    live = np.delete(np.arange(count), arrays.get("ids/removed", []))
    offsets, text = arrays.get("ids/keys/offsets", []), arrays.get("ids/keys/text")
    keys = [
        bytes(text[offsets[row] : offsets[row + 1]]).decode() if row + 1 < len(offsets) else ""
        for row in live
    ]
    items = {"id": arrays.get("ids/ids", np.arange(count))[live], "key": keys}
    if "store/blocks" in arrays:
        items["code"], items["decoded"], items["offset"] = (
            part[live] for part in _lists(arrays, layout, count)
        )
    elif "store/bits" in arrays:
        items["code"], items["decoded"] = arrays["store/bits"][live], _hamming(arrays, layout)[live]
    if "rerank/rows" in arrays:
        kind = layout["rerank"] if "code" in items else "float32"
        items["vector"] = _rerank(arrays, kind, layout["d"])[live]
    return items


def _signs(codes):
    return 2.0 * np.unpackbits(codes, axis=1, bitorder="little") - 1


def _rerank(arrays, kind, d):
    rows, dtype = arrays["rerank/rows"], np.dtype({"sq8": "u1", "fp16": "<f2", "float32": "<f4"}[kind])
    values, fields = rows[:, : d * dtype.itemsize].view(dtype), rows[:, d * dtype.itemsize :].view("<f4")
    return (
        values
        if kind == "float32"
        else arrays["model/rerank/centre"] + fields[:, :1] + fields[:, 1:2] * values
    )


def _hamming(arrays, layout):
    numbers, mean = arrays["store/numbers"], arrays["model/store/tash/mean"]
    rays = numbers[:, 1:2] * (_signs(arrays["store/bits"]) @ arrays["model/store/decoder"])
    return rays + mean * (1 if layout["metric"] == "l2" else numbers[:, 2:3])


def _lists(arrays, layout, count):
    size, blocks, slots = layout["nbits"] // 8, arrays["store/blocks"][:-1], np.arange(16)
    bits = blocks[:, : 16 * size].reshape(-1, size, 16)[:, :, 2 * (slots % 8) + slots // 8].transpose(0, 2, 1)
    stored, biases = blocks[:, -64:-32].view("<u2"), blocks[:, -32:].view("<i2")
    owners = np.repeat(np.arange(len(arrays["store/sizes"])), -(-arrays["store/sizes"] // 16))
    block, slot = np.nonzero(stored)
    scales = ((~stored[block, slot]).astype(np.uint32) << 15).view(np.float32)[:, None]
    model = {name.removeprefix("model/store/"): array for name, array in arrays.items()}

    def matrix(name):
        return model[f"{name}/digits"] * model[f"{name}/gains"][:, None]

    basis = matrix("basis") if "basis/digits" in model else np.eye(layout["d"])
    spokes = matrix("spokes/coarse") + (matrix("spokes/fine") if "spokes/fine/digits" in model else 0)
    near = model["centre"] + spokes[owners[block]] @ basis
    columns = matrix("columns")[[bit * size + byte for byte in range(size) for bit in range(8)]] @ basis
    vectors = near + scales * (_signs(bits[block, slot]) @ columns)
    if layout["metric"] != "l2":
        vectors += (
            scales * biases[block, slot, None] * (4 / 32767) * near / np.linalg.norm(near, axis=1)[:, None]
        )
    codes, decoded = np.zeros((count, size), np.uint8), np.zeros((count, layout["d"]))
    rows = arrays["store/rows"][block, slot]
    codes[rows], decoded[rows] = bits[block, slot], vectors
    # What the L2 estimate adds to the squared distance from the vector
    spoke, residual, offsets = near - model["centre"], vectors - near, np.zeros(count)
    bias = biases[block, slot] * (4 / 32767) * scales[:, 0] * (scales[:, 0] + np.linalg.norm(spoke, axis=1))
    offsets[rows] = bias - (residual * (residual + 2 * spoke)).sum(axis=1)
    return codes, decoded, offsets
