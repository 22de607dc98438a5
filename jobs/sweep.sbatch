#!/usr/bin/env bash
# Task N of a job array adds the options on line N of a file, and writes N.h5 and N.json to a directory.
#
#   jobs/submit --array=1-20 sweep settings.txt results fit gp train.csv --holdout 0.1
#
#SBATCH --job-name=posterium-sweep
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# $0 is a spool copy; the job record has the original path.
jobs_directory=${POSTERIUM_JOBS:-$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/[^/]*\.sbatch.*|\1|p' | head -n 1)}
# shellcheck source=jobs/common.sh
source "$jobs_directory/common.sh"

options_file=$1 output_directory=$2 task_id=$SLURM_ARRAY_TASK_ID
shift 2
# xargs splits the line into arguments as a shell would, and executes none of it.
mapfile -d "" task_options < <(sed -n "${task_id}{s/\r$//;p}" "$options_file" | xargs --no-run-if-empty printf "%s\\0")
wait $! || { echo "cannot parse line $task_id of $options_file" >&2 && exit 2; }
((${#task_options[@]} > 0)) || { echo "$options_file has no options on line $task_id" >&2 && exit 2; }
mkdir -p "$output_directory"
write_atomically "$output_directory/$task_id.json" \
  run_with_checkpoint "$@" "${task_options[@]}" -o "$output_directory/$task_id.h5" --json
