#!/usr/bin/env bash
# Turns a directory of summaries into scaling.csv and scaling.html.
#
#SBATCH --job-name=posterium-scaling-report
#SBATCH --time=00:10:00
#SBATCH --open-mode=append

# $0 is a spool copy; the job record has the original path.
jobs_directory=${POSTERIUM_JOBS:-$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/[^/]*\.sbatch.*|\1|p' | head -n 1)}
# shellcheck source=jobs/common.sh
source "$jobs_directory/common.sh"

for extension in csv html; do
  run_program scaling "$1" -o "$1/scaling.$extension"
done
