# What force-field geometries cost: molmill run benchmarks/geometries.yaml --data QM9
data: {dataset: qm9, exclude: uncharacterized, limit: 12000}
split: {train: 10000, group: bonds}
gaff: {keep_distorted: true}
models:
  dft: &properties {kind: graph, effort: quick, targets: [mu, alpha, homo, lumo, U0]}
  mmff: {<<: *properties, geometry: mmff}
  gaff: {<<: *properties, geometry: gaff}
