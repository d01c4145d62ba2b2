"""SchNetPack's PaiNN, in the peers' environment: painn.py ARRAYS.npz EPOCHS. It prints one line of JSON.

128 features, three interactions, 5 Å and 20 radial functions; a least-squares baseline per element, L1 loss, AdamW with
one cycle to 2e-3, and batches of 32. Neighbour lists are made before the clock starts.
"""

import json
import sys
import time

import numpy as np
import torch
import torch.utils.data.dataloader as loader

loader.T_co = loader._T_co  # the name that SchNetPack 2.1.1 imports
import schnetpack as spk  # noqa: E402


def as_inputs(numbers, centres, others, vectors):
    return *(torch.as_tensor(part).long() for part in (numbers, centres, others)), torch.as_tensor(vectors).float()


def molecules(arrays):
    for first, last in zip(arrays["offsets"], arrays["offsets"][1:], strict=False):
        positions = torch.tensor(arrays["positions"][first:last])
        centres, others = (torch.cdist(positions, positions) < 5).fill_diagonal_(False).nonzero().T
        yield as_inputs(arrays["numbers"][first:last], centres, others, positions[others] - positions[centres])


class Painn(torch.nn.Module):
    """An extensive target is a sum over the atoms, and any other a mean."""

    def __init__(self, extensive):
        super().__init__()
        self.painn = spk.representation.PaiNN(128, 3, spk.nn.GaussianRBF(20, 5.0), spk.nn.CosineCutoff(5.0))
        self.head, self.extensive = spk.nn.build_mlp(128, len(extensive)), torch.as_tensor(extensive)

    def forward(self, batch):
        numbers, centres, others, vectors = zip(*batch, strict=True)
        sizes = torch.tensor([len(part) for part in numbers])
        shift = torch.repeat_interleave(sizes.cumsum(0) - sizes, torch.tensor([len(part) for part in centres]))
        inputs = {
            spk.properties.Z: torch.cat(numbers),
            spk.properties.Rij: torch.cat(vectors),
            spk.properties.idx_i: torch.cat(centres) + shift,
            spk.properties.idx_j: torch.cat(others) + shift,
        }
        terms = self.head(self.painn(inputs)["scalar_representation"])
        sums = spk.nn.scatter_add(terms, torch.repeat_interleave(sizes), len(batch))
        return torch.where(self.extensive, sums, sums / sizes[:, None])


def main():
    arrays, epochs = dict(np.load(sys.argv[1])), int(sys.argv[2])
    training, labels, extensive = int(arrays["training"]), arrays["labels"], torch.tensor(arrays["extensive"])
    data = list(molecules(arrays))
    counts = np.array([np.bincount(numbers, minlength=120) for numbers, *_ in data], float)
    counts[:, 0] = 1
    baseline = counts @ np.linalg.lstsq(counts[:training], labels[:training], rcond=None)[0]
    spread = (labels - baseline)[:training].std(axis=0)
    wanted = torch.tensor((labels - baseline) / spread, dtype=torch.float32)
    torch.manual_seed(0)
    network = Painn(extensive)

    def predict(rows):
        return network([data[row] for row in rows])

    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, epochs * -(-training // 32))
    started = time.perf_counter()
    for _ in range(epochs):
        for rows in torch.randperm(training).split(32):
            optimiser.zero_grad()
            (predict(rows.tolist()) - wanted[rows]).abs().mean().backward()
            optimiser.step()
            schedule.step()
    seconds, started = time.perf_counter() - started, time.perf_counter()
    with torch.inference_mode():
        predicted = torch.cat([predict(rows.tolist()) for rows in torch.arange(training, len(data)).split(32)])
    rate = len(predicted) / (time.perf_counter() - started)
    errors = (predicted - wanted[training:]).abs().mean(0).numpy() * spread
    print(json.dumps({"seconds": seconds, "errors": errors.tolist(), "predictions_per_second": rate}))


if __name__ == "__main__":
    main()
