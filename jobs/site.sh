#!/usr/bin/env bash
# The settings of one cluster. Edit this file, or copy it and name the copy in POSTERIUM_SITE.
# shellcheck disable=SC2034

# For jobs/submit. Empty means Slurm's default.
account=
partition=
ranks_per_node=
threads_per_rank=
# A count, or TYPE:COUNT. Each GPU gets one rank, unless ranks_per_node is set.
gpus_per_node=

# srun or mpirun, and more options for it. Plain srun cannot start OpenMPI.
launcher=srun
srun_options=(--mpi=pmix)
mpirun_options=()

# Whether ranks and their threads are bound to cores.
bind=yes

# Runs at the start of every job.
load_modules() {
  : # module load openmpi
}
