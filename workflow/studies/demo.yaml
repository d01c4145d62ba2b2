# 2,000 molecules of QM9 (Ramakrishnan, Dral, Rupp and von Lilienfeld, Sci. Data 1, 140022 (2014); CC0).
title: "Demo: 2,000 molecules of QM9"
data:
  path: data/qm9-sample.xyz.xz
seed: 0
split: {test: 0.2}
models:
  charges: {kind: forest, targets: [gasteiger]}
  screened: {kind: forest, targets: [gasteiger], select: 60}
  coulomb: {kind: coulomb, targets: [homo, lumo, alpha, U0], epochs: 30}
  graph: {kind: graph, targets: [homo, lumo, alpha, U0, mu, gasteiger], effort: quick, epochs: 15}
