#!/usr/bin/env bash
# Takes the arguments of `posterium fit nngp`.
#
#   jobs/submit --nodes=4 fit-nngp images.npy --labels labels.npy -o model.h5
#
#SBATCH --job-name=posterium-fit-nngp
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# $0 is a spool copy; the job record has the original path.
jobs_directory=${POSTERIUM_JOBS:-$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/[^/]*\.sbatch.*|\1|p' | head -n 1)}
# shellcheck source=jobs/common.sh
source "$jobs_directory/common.sh"

run_with_checkpoint fit nngp "$@"
