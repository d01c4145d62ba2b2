# What force-field geometries cost, and charges for both: molmill run benchmarks/geometries.yaml --data QM9
data: {dataset: qm9, exclude: uncharacterized, limit: 10000}
split: {test: 0.2}
models:
  dft: &properties {kind: graph, effort: quick, targets: [mu, alpha, homo, lumo, U0]}
  gaff: {<<: *properties, geometry: gaff}
  both: &charges {kind: graph, effort: quick, targets: [gasteiger], geometry: both}
  both-gaff: {<<: *charges, test_geometry: gaff}
