# Montavon et al., New J. Phys. 15, 095003 (2013), doi:10.1088/1367-2630/15/9/095003.
title: Fourteen electronic properties of QM7b
data:
  dataset: qm7b
seed: 0
split: {train: 5000, group: bonds}   # as in the paper, tautomers may be on both sides
models:
  coulomb: &network
    kind: coulomb
    targets: [ae_pbe0, p_pbe0, p_scs, homo_gw, homo_pbe0, homo_zindo, lumo_gw,
              lumo_pbe0, lumo_zindo, ip_zindo, ea_zindo, e1_zindo, emax_zindo, imax_zindo]
    reference:
      source: Montavon et al. 2013, Table 1
      values:
        ae_pbe0: {all: {mae: 0.16, rmse: 0.36}}
        p_pbe0: {all: {mae: 0.11, rmse: 0.18}}
        p_scs: {all: {mae: 0.08, rmse: 0.12}}
        homo_gw: {all: {mae: 0.16, rmse: 0.22}}
        homo_pbe0: {all: {mae: 0.15, rmse: 0.21}}
        homo_zindo: {all: {mae: 0.15, rmse: 0.22}}
        lumo_gw: {all: {mae: 0.13, rmse: 0.21}}
        lumo_pbe0: {all: {mae: 0.12, rmse: 0.20}}
        lumo_zindo: {all: {mae: 0.11, rmse: 0.18}}
        ip_zindo: {all: {mae: 0.17, rmse: 0.26}}
        ea_zindo: {all: {mae: 0.11, rmse: 0.18}}
        e1_zindo: {all: {mae: 0.13, rmse: 0.31}}
        emax_zindo: {all: {mae: 1.06, rmse: 1.76}}
        imax_zindo: {all: {mae: 0.07, rmse: 0.12}}
  coulomb-curve:
    <<: *network
    learning_curve: {sizes: [500, 1000, 2500, 5000], repeats: 3}
  coulomb-paper:
    <<: *network
    recipe: paper
    calibration: 0   # all 5,000 train, as in the paper, so it has no intervals
    optional: true   # runs only with --only coulomb-paper
  graph:
    <<: *network
    kind: graph
    effort: standard
