#!/usr/bin/env bash
# usage: sbatch [SBATCH FLAGS] deploy/slurm/one-node.sbatch [-n WORKERS] [JOB FILE] [WORKER FLAGS]
# Trains with a worker for each GPU of one node, across as many time limits as it takes.
#   LOCKSTEP_HOME=PATH   Lockstep's folder, if the job is submitted from another
#SBATCH --job-name=lockstep
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
home=${LOCKSTEP_HOME:-$SLURM_SUBMIT_DIR}
PATH=$home/build/bin:$PATH # Where nothing was built, the programs are those of an installed wheel.

exec "$home/deploy/slurm/until-finished" lockstep run "$@"
