# Doi, Takahashi and Aoyagi, ACS Omega 7, 4606 (2022), doi:10.1021/acsomega.1c06587.
title: Charges of QM9 from bond-orientational fingerprints
data:
  dataset: qm9
  # exclude: uncharacterized   # leaves out the 3,054 molecules that failed QM9's consistency check
seed: 0
split: {folds: 5, group: bonds}   # as in the paper, tautomers may be on both sides
gaff: {keep_distorted: true}      # the paper's geometries, with the rings that Open Babel's GAFF distorts
screen: {target: gasteiger, geometry: gaff}   # one ranking serves every model
models:
  gaff:
    kind: forest
    targets: [gasteiger]
    select: 60
    geometry: gaff
    reference:
      source: Doi et al. 2022, Table 3
      values:
        gasteiger:
          H: {r2: 0.984, mae: 0.002, mse: 0.00004}
          C: {r2: 0.974, mae: 0.007, mse: 0.00020}
          N: {r2: 0.951, mae: 0.006, mse: 0.00030}
          O: {r2: 0.983, mae: 0.003, mse: 0.00006}
          F: {r2: 0.967, mae: 0.001, mse: 0.00008}
          all: {r2: 0.993, mae: 0.004, mse: 0.00012}
        gasteiger_dipole: {all: {r2: 0.990}}
  dft:
    kind: forest
    targets: [gasteiger]
    select: 60
    reference:
      source: Doi et al. 2022, Table 4
      values:
        gasteiger:
          H: {r2: 0.995, mae: 0.003, mse: 0.00009}
          C: {r2: 0.983, mae: 0.005, mse: 0.00010}
          N: {r2: 0.947, mae: 0.006, mse: 0.00040}
          O: {r2: 0.971, mae: 0.003, mse: 0.00010}
          F: {r2: 0.944, mae: 0.001, mse: 0.00001}
          all: {r2: 0.995, mae: 0.003, mse: 0.00009}
        gasteiger_dipole: {all: {r2: 0.990}}
  gaff-to-dft:
    kind: forest
    targets: [gasteiger]
    select: 60
    geometry: gaff
    test_geometry: input
    reference:
      source: Doi et al. 2022, Table 5
      values:
        gasteiger:
          H: {r2: 0.913, mae: 0.004, mse: 0.00020}
          C: {r2: 0.936, mae: 0.014, mse: 0.00050}
          N: {r2: 0.764, mae: 0.022, mse: 0.00100}
          O: {r2: 0.871, mae: 0.009, mse: 0.00050}
          F: {r2: 0.860, mae: 0.004, mse: 0.00003}
          all: {r2: 0.977, mae: 0.009, mse: 0.00040}
  mulliken:
    kind: forest
    targets: [mulliken]
    select: 60
  paper-60:   # the fingerprints of the paper's Table 2
    kind: forest
    targets: [gasteiger]
    select: paper
    geometry: gaff
  graph:
    kind: graph
    targets: [gasteiger]
    split: {test: 0.2}
  graph-both: &both   # one network for both geometries, tested here on DFT's
    kind: graph
    targets: [gasteiger]
    geometry: [input, gaff]
    split: {test: 0.2}
  graph-both-gaff:    # and here on GAFF's
    <<: *both
    test_geometry: gaff
