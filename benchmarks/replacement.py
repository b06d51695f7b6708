"""Measures how often `add` accepts a different part as a revision, and how often it accepts an edited one.

python -m benchmarks.replacement DB [--pairs 1000] [--edits 60] [--seed 0]
"""

import argparse
from contextlib import closing

import numpy as np
from scipy.spatial.transform import Rotation

from partsight.catalogue.database import Database
from partsight.catalogue.part_store import PartStore
from partsight.catalogue.snapshot import CatalogueSnapshot
from partsight.geometry.model import Model
from partsight.jobs.parts.replacement import is_similar_shape


def stretch_model(model, factor, rng):
    """Return the mesh of `model` scaled by `factor` along a random coordinate axis."""
    return Model(model.vertices * rng.permutation([factor, 1, 1]), model.triangles)


def move_model(model, rng):
    """Return the mesh of `model` in a random pose."""
    return Model(Rotation.random(rng=rng).apply(model.vertices) + rng.normal(0, 100, 3), model.triangles)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalogue")
    parser.add_argument("--pairs", type=int, default=1000)
    parser.add_argument("--edits", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    with closing(Database(arguments.catalogue)) as database:
        snapshot = CatalogueSnapshot(PartStore(database))
        pairs = [rng.choice(snapshot.names, 2, replace=False).tolist() for _ in range(arguments.pairs)]
        accepted_pairs = [pair for pair in pairs if is_similar_shape(*map(snapshot.get_model, pair))]
        print(f"Different parts accepted: {len(accepted_pairs)} of {len(pairs)}", *accepted_pairs, sep="\n  ")
        models = [
            snapshot.get_model(name) for name in rng.choice(snapshot.names, arguments.edits, replace=False)
        ]
    edits = {
        "5% longer": lambda model: stretch_model(model, 1.05, rng),
        "5% longer, in another frame": lambda model: move_model(stretch_model(model, 1.05, rng), rng),
    }
    for name, edit in edits.items():
        print(f"{name}: {sum(is_similar_shape(model, edit(model)) for model in models)} of {len(models)}")


if __name__ == "__main__":
    main()
