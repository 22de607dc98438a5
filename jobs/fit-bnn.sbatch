#!/usr/bin/env bash
# Takes the arguments of `posterium fit bnn`.
#
#   jobs/submit --nodes=2 fit-bnn images.npy --labels labels.npy --batch 1024 -o model.h5
#
#SBATCH --job-name=posterium-fit-bnn
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# $0 is a spool copy; the job record has the original path.
jobs_directory=${POSTERIUM_JOBS:-$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/[^/]*\.sbatch.*|\1|p' | head -n 1)}
# shellcheck source=jobs/common.sh
source "$jobs_directory/common.sh"

run_with_checkpoint fit bnn "$@"
