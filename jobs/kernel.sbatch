#!/usr/bin/env bash
# Takes the arguments of `posterium kernel`.
#
#   jobs/submit --nodes=8 kernel nngp images.npy --depth 10 -o K.npy
#
#SBATCH --job-name=posterium-kernel
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# $0 is a spool copy; the job record has the original path.
jobs_directory=${POSTERIUM_JOBS:-$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/[^/]*\.sbatch.*|\1|p' | head -n 1)}
# shellcheck source=jobs/common.sh
source "$jobs_directory/common.sh"

run_with_checkpoint kernel "$@"
