#!/usr/bin/env bash
# Fits a GP on the nodes of one job. The arguments are those of `posterium fit gp`:
#
#   sbatch --nodes 4 --ntasks-per-node 2 --cpus-per-task 16 jobs/fit-gp.sbatch train.csv -o model.h5
#
#SBATCH --job-name=posterium
#SBATCH --time=01:00:00
set -euo pipefail

# srun does not inherit --cpus-per-task, and OpenMPI starts only under PMIx.
exec srun --mpi=pmix --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "${POSTERIUM:-posterium}" fit gp "$@"
