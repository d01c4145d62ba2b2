# All of QM9, split 80/20, on all 505 inputs and on the best 60:
#   molmill run benchmarks/qm9-inputs.yaml --only all; molmill run benchmarks/qm9-inputs.yaml
title: What screening costs on QM9
data: {dataset: qm9}
split: {test: 0.2, group: bonds}
models:
  all: {kind: forest, targets: [gasteiger]}
  best-60: {kind: forest, targets: [gasteiger], select: 60}
