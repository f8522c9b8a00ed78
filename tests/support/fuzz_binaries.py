"""Mutation fuzzing of the binary parsers. For a long run: python -m tests.support.fuzz_binaries SEED ROUNDS [FILE…]"""

import io
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import msgspec

from imagebuilder.image.binary.extract import extract
from imagebuilder.image.binary.facts import BinaryFacts
from imagebuilder.verify.analysis.gpu_rules import best_fit
from tests.support.kernels import compile_cuda, compile_hip

_NUMBERS = [0, 1, 2, 8, 15, 16, 24, 64, 255, 4096, 2**15, 2**16 - 1, 2**31, 2**32 - 1, 2**63, 2**64 - 1]


def samples(folder):
    files = [
        compile_hip(folder / "plain.so", ["gfx942", "gfx950"]),
        compile_hip(folder / "v2.hsaco", ["gfx942"], form="bundle", compress=2),
        compile_hip(folder / "v3.so", ["gfx942"], compress=3),
        compile_hip(folder / "bare.hsaco", ["gfx950"], form="code-object"),
        compile_cuda(folder / "cuda.so", ["sm_90a", "compute_90"]),
        compile_cuda(folder / "lz4.fatbin", ["compute_90"], form="fatbin", flags=["--compress-mode=speed"]),
        compile_cuda(folder / "bare.cubin", ["sm_100a"], form="cubin"),
    ]
    return [path.read_bytes() for path in files]


class _Watched(io.BytesIO):
    """Remembers where the parser looked, which is where a change matters."""

    def __init__(self, data):
        super().__init__(data)
        self.places = []

    def read(self, size):
        self.places += [(self.tell(), size)] if size else []
        return super().read(size)


def fuzz(originals, seed, rounds):
    """Raises whatever a parser lets out. Returns how often each complaint came, with "" for none."""
    chance, complaints = random.Random(seed), Counter()
    for original in originals:
        extract(watched := _Watched(original), len(original))
        for _ in range(rounds):
            data = bytearray(original)
            for _ in range(chance.choice([1, 1, 2, 8])):
                start, size = chance.choice(watched.places)
                width = chance.choice([1, 2, 4, 8])
                at = (start + chance.randrange(size)) // width * width
                number = chance.choice([*_NUMBERS, len(data), chance.getrandbits(64), chance.randrange(len(data))])
                data[at : at + width] = number.to_bytes(8, "little")[:width]
            if chance.random() < 0.1:
                del data[chance.randrange(len(data)) :]
            facts = extract(io.BytesIO(data), len(data))
            facts = msgspec.msgpack.decode(msgspec.msgpack.encode(facts), type=BinaryFacts)
            for name, version, _ in facts.imports()[:20]:
                facts.exports(name, version)
            for gpu in ("sm_90", "gfx942"):
                best_fit(facts.gpu_architectures(), gpu)
            complaints[(facts.unreadable or facts.gpu_unreadable)[:40]] += 1
    return complaints


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        inputs = samples(Path(scratch)) + [Path(name).read_bytes() for name in sys.argv[3:]]
    for complaint, count in fuzz(inputs, int(sys.argv[1]), int(sys.argv[2])).most_common():
        print(f"{count:8} {complaint or 'read'}")
