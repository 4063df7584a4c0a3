#!/usr/bin/env bash
# usage: sbatch [SBATCH FLAGS] deploy/slurm/many-nodes.sbatch [JOB FILE] [WORKER FLAGS]
# Trains with a worker for each task, across as many time limits as it takes.
#   LOCKSTEP_HOME=PATH                   Lockstep's folder, if the job is submitted from another
#   LOCKSTEP_LAUNCHER=srun|pmix|mpirun   what starts the workers; srun by default
#   LOCKSTEP_STRAGGLER_SECONDS=N         how long the rest may outlive a lost worker; 120 by default, and 0 is for ever
#SBATCH --job-name=lockstep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
home=${LOCKSTEP_HOME:-$SLURM_SUBMIT_DIR}
PATH=$home/build/bin:$PATH # Where nothing was built, the programs are those of an installed wheel.

LOCKSTEP_TOKEN=${LOCKSTEP_TOKEN:-$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')}
export LOCKSTEP_TOKEN

# Some versions of srun do not inherit the cores.
srun=("$home/deploy/slurm/srun-until-all-end" --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}")
case ${LOCKSTEP_LAUNCHER:-srun} in
  srun) launcher=("${srun[@]}" --mpi=none) ;;
  pmix) launcher=("${srun[@]}" --mpi=pmix) ;;
  mpirun) launcher=(mpirun --bind-to none) ;;
  *) echo "LOCKSTEP_LAUNCHER is '$LOCKSTEP_LAUNCHER' where srun, pmix or mpirun belongs" >&2 && exit 2 ;;
esac

exec "$home/deploy/slurm/until-finished" "${launcher[@]}" worker "$@"
