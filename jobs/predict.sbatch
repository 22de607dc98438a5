#!/usr/bin/env bash
# Takes the arguments of `posterium predict`.
#
#   jobs/submit --nodes=8 predict model.h5 new.csv -o predictions.csv
#
#SBATCH --job-name=posterium-predict
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# $0 is a spool copy; the job record has the original path.
jobs_directory=${POSTERIUM_JOBS:-$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/[^/]*\.sbatch.*|\1|p' | head -n 1)}
# shellcheck source=jobs/common.sh
source "$jobs_directory/common.sh"

run_with_checkpoint predict "$@"
