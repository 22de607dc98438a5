#!/usr/bin/env bash
# One timed run of jobs/scaling-study: a file for the summary, and then the arguments of posterium.
#
#SBATCH --job-name=posterium-scaling
#SBATCH --time=01:00:00
#SBATCH --open-mode=append

# $0 is a spool copy; the job record has the original path.
jobs_directory=${POSTERIUM_JOBS:-$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/[^/]*\.sbatch.*|\1|p' | head -n 1)}
# shellcheck source=jobs/common.sh
source "$jobs_directory/common.sh"

write_atomically "$1" run_program "${@:2}" --json
