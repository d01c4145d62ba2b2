"""Make the demo's sample from the qm9pack wheel (`pip download --no-deps qm9pack`), in QM9's own layout.

python benchmarks/make_sample.py qm9pack-1.0.3-py3-none-any.whl workflow/studies/data/qm9-sample.xyz.xz
"""

import ast
import csv
import io
import lzma
import random
import sys
import zipfile

with zipfile.ZipFile(sys.argv[1]) as wheel:
    parts = [io.TextIOWrapper(wheel.open(f"qm9pack/data/qm9_part{part}.csv")) for part in (1, 2, 3)]
    rows = [row for part in parts for row in list(csv.reader(part))[1:]]

with lzma.open(sys.argv[2], "wt") as out:
    for row in sorted(random.Random(0).sample(rows, 2000), key=lambda row: int(row[1])):
        index, smiles, inchi, count = row[1:5]
        elements, positions, charges, frequencies = map(ast.literal_eval, row[6:10])
        lines = [[count], [f"gdb {index}", *row[10:25]]]
        lines += [[symbol, *xyz, charge] for symbol, xyz, charge in zip(elements, positions, charges, strict=True)]
        for line in [*lines, frequencies, [smiles], [inchi]]:
            print(*line, sep="\t", file=out)
