"""The graph network against SchNetPack's PaiNN on QM7b, one after the other on the same cores.

make .venv-peers/installed && MOLMILL_DATA=FOLDER taskset -c 1 python benchmarks/graph_painn.py
"""

import json
import subprocess
import sys
import tempfile

import numpy as np
import qm7b
from measure import PEERS, ROOT

from molmill import Structures

EXTENSIVE = ("ae_pbe0", "p_pbe0", "p_scs")


def painn(training, test, epochs):
    both = Structures.concatenate([training, test])
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        arrays = {name: getattr(both, name) for name in ("offsets", "numbers", "positions")}
        extensive = [name in EXTENSIVE for name in qm7b.PAPER]
        np.savez(file.name, **arrays, labels=qm7b.labels(both), training=len(training), extensive=extensive)
        return json.loads(subprocess.check_output([PEERS, ROOT / "benchmarks/peers/painn.py", file.name, str(epochs)]))


if __name__ == "__main__":
    peer = painn(*qm7b.split(), int(sys.argv[1]) if len(sys.argv) > 1 else 60)
    print(f"PaiNN: score {qm7b.score(peer['errors']):.2f} in {peer['seconds']:.0f} s; {peer}", flush=True)
    ours = json.loads(subprocess.check_output([sys.executable, ROOT / "benchmarks/graph.py", "quick", "--json"]))
    print(f"effort: quick: score {ours['score']:.2f} in {ours['seconds']:.0f} s")
    print(f"PaiNN takes {peer['seconds'] / ours['seconds']:.1f} times as long")
