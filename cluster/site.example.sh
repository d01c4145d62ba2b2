# What is particular to one cluster. Copy it to ~/.config/molmill/site.sh, or name it in MOLMILL_SITE.
# `molmill submit` reads it before it calls sbatch, and the job reads it again on its first node.

# module load openmpi

# Defaults for `molmill submit`. sbatch reads any SBATCH_* variable as an option.
# export SBATCH_ACCOUNT=chem
# export SBATCH_PARTITION=compute
# export SBATCH_TIMELIMIT=4:00:00

# How srun starts MPI: pmi2 for the mpich wheel, MPICH and Intel MPI; pmix for Open MPI.
export MOLMILL_SRUN_MPI=pmi2
# export MOLMILL_SRUN_OPTIONS="--network=no_vni"

# The Python that has molmill, for a plain sbatch outside the checkout.
# export MOLMILL_PYTHON=$HOME/molmill/.venv/bin/python

# How often a job may requeue itself near its time limit.
export MOLMILL_MAX_REQUEUES=10
