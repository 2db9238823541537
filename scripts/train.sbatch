#!/usr/bin/env bash
# Trains under Slurm, and goes back into the queue whenever the run has stopped early and saved.
#
#   sbatch --nodes 2 --ntasks-per-node 8 --gpus-per-node 8 --cpus-per-task 4 --time 4:00:00 \
#       scripts/train.sbatch CONFIG... checkpoint.save=FOLDER [KEY=VALUE...]
#
# A GPU rank wants four cores, and must see all of its node's GPUs: avoid --gpus-per-task.
#
# PTRAIN is the executable (ptrain), and PTRAIN_MAX_RESTARTS the most times that the job starts
# again (100).
#
#SBATCH --job-name=ptrain
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

stay_out() {
    echo "train.sbatch: not requeueing: $1" >&2
    exit "$status"
}

# Slurm signals this shell only when it ends the job. The trap runs once srun has returned.
ended=false
trap 'ended=true' TERM

ptrain=${PTRAIN:-ptrain}
if ! command -v "$ptrain" >/dev/null; then
    echo "train.sbatch: cannot find $ptrain. Put it on PATH, or set PTRAIN to the executable" >&2
    exit 127
fi

# CPU ranks can meet only through PMIx.
if [[ -z ${SLURM_MPI_TYPE:-}${SLURM_JOB_GPUS:-} ]] && srun --mpi=list 2>&1 | grep -q pmix; then
    export SLURM_MPI_TYPE=pmix
fi
# Some versions of srun do not inherit sbatch's --cpus-per-task, and give each task one CPU.
if [[ -n ${SLURM_CPUS_PER_TASK:-} ]]; then
    export SRUN_CPUS_PER_TASK=${SRUN_CPUS_PER_TASK:-$SLURM_CPUS_PER_TASK}
fi

srun --kill-on-bad-exit "$ptrain" run "$@"
status=$?
((status == 75)) || exit "$status"

# Requeueing would bring a cancelled job back, and Slurm decides what becomes of a pre-empted one.
state=$(squeue --noheader --states all --jobs "$SLURM_JOB_ID" --format %T) ||
    stay_out "Slurm did not say whether the job was cancelled"
if $ended || [[ $state != RUNNING ]]; then
    stay_out "Slurm is ending the job"
fi
((${SLURM_RESTART_COUNT:-0} < ${PTRAIN_MAX_RESTARTS:-100})) ||
    stay_out "the job has started again ${SLURM_RESTART_COUNT:-0} times (PTRAIN_MAX_RESTARTS)"

scontrol requeue "$SLURM_JOB_ID" || stay_out "Slurm refused"
exit "$status"
