# A Slurm job for each rule, through snakemake-executor-plugin-slurm. Copy this folder and edit the resources:
#   snakemake --configfile study.yaml --workflow-profile workflow/profiles/slurm
executor: slurm
jobs: 8
# Without accounting, the plugin's default (sacct) waits for ever.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 2
seconds-between-status-checks: 2

default-resources:
  mpi: srun # molmill calls srun itself
  tasks: 4 # the plugin refuses a single task
  runtime: 240 # minutes
  # slurm_account: chem
  # slurm_partition: compute

# Each rule states its own mem_mb_per_cpu, which is changed here.
set-resources:
  report: {tasks: 2}
  # train: {slurm_partition: gpu, gpu: 2, tasks: 2, tasks_per_gpu: 1}

# As in the default profile.
nolock: true
rerun-incomplete: true
rerun-triggers: [mtime]
drop-metadata: true
scheduler: greedy
latency-wait: 30
