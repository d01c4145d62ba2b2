#!/bin/bash
# sbatch [SLURM OPTIONS] cluster/run.sbatch STUDY [OPTIONS OF molmill run]
# sbatch [SLURM OPTIONS] cluster/run.sbatch featurize INPUT --out DIR [OPTIONS]
# sbatch [SLURM OPTIONS] cluster/run.sbatch predict MODEL INPUT --out PATH [OPTIONS]
#
# Snakemake runs inside this one allocation, and srun starts each stage on all of its nodes.
#SBATCH --job-name=molmill
#SBATCH --output=molmill-%j.out
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@120

# Slurm runs a copy of this script, so it looks for its surroundings in the folder that it was submitted from.
site=${MOLMILL_SITE:-$HOME/.config/molmill/site.sh}
if [[ -n $MOLMILL_SITE || -f $site ]]; then
    # shellcheck source=site.example.sh
    source "$site" || exit
fi
python=${MOLMILL_PYTHON:-$([[ -x .venv/bin/molmill ]] && echo "$PWD/.venv/bin/python" || echo python3)}

case $1 in
    run | featurize | predict) ;;
    *) set -- run "$@" ;;
esac

# Slurm warns only this shell, which passes the warning on. Any other signal reaches molmill by itself.
trap 'kill -USR1 "$child" 2>/dev/null' USR1
trap 'kill -TERM "$child" 2>/dev/null; wait "$child"; exit 143' TERM
"$python" -P -m molmill "$@" &
child=$!
while
    wait "$child"
    code=$?
    kill -0 "$child" 2>/dev/null # a trap ends the wait early
do :; done

if ((code == 128 + $(kill -l USR1))); then
    if ((${SLURM_RESTART_COUNT:-0} < ${MOLMILL_MAX_REQUEUES:-10})); then
        echo "molmill: near the time limit, so job $SLURM_JOB_ID goes back into the queue"
        # One task of an array has the id of the whole array, so a task is named by its index.
        task=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
        scontrol requeue "${task:-$SLURM_JOB_ID}"
    else
        echo "molmill: not done after ${SLURM_RESTART_COUNT:-0} requeues; submit it again, with more time, to resume" >&2
    fi
fi
exit "$code"
