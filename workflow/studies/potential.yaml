# 120 cells of copper and gold from 300 to 2,500 K, and the two free atoms. ASE's effective medium theory labelled them.
title: "A potential for copper and gold"
data:
  path: data/copper-gold.extxyz.xz
  units: {energy: eV, forces: eV/Å, stress: eV/Å^3}
seed: 0
split: {test: 0.2}
models:
  potential:
    kind: graph
    targets: [energy, forces, stress]
    effort: quick
    epochs: 15
    report_units: {energy: meV, forces: meV/Å, stress: GPa}
