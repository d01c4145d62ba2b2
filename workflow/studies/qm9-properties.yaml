# The usual benchmark: 110,000 molecules train, and the 3,054 that failed QM9's consistency check are left out.
title: Twelve properties of QM9
data:
  dataset: qm9
  exclude: uncharacterized
seed: 0
split: {train: 110000, test: 10831, group: bonds}   # as in the published splits, tautomers may be on both sides
models:
  graph:
    kind: graph
    effort: standard   # best, if you have GPUs
    targets: [mu, alpha, homo, lumo, gap, r2, zpve, U0, U, H, G, Cv]
    report_units: {alpha: bohr^3, r2: bohr^2, homo: meV, lumo: meV, gap: meV, zpve: meV, U0: meV, U: meV, H: meV, G: meV}
    reference:
      source: PaiNN (Schütt, Unke and Gastegger 2021), one network for each property
      values:
        mu: {all: {mae: 0.012}}
        alpha: {all: {mae: 0.045}}
        homo: {all: {mae: 27.6}}
        lumo: {all: {mae: 20.4}}
        gap: {all: {mae: 45.7}}
        U0: {all: {mae: 5.85}}
