#!/usr/bin/env bash
# Sourced by the templates and scripts in this directory.
set -euo pipefail
jobs_directory=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

# shellcheck source=jobs/site.sh
source "$jobs_directory/site.sh"
# shellcheck source=jobs/site.sh
[[ -z ${POSTERIUM_SITE:-} ]] || source "$POSTERIUM_SITE"

# An installed copy is PREFIX/share/posterium/jobs, beside PREFIX/bin.
program=${POSTERIUM:-posterium}
if [[ -z ${POSTERIUM:-} && -x $jobs_directory/../../../bin/posterium ]]; then
  program=$jobs_directory/../../../bin/posterium
fi

# Prints one count per node from a Slurm list such as "4(x2),8".
expand_node_counts() {
  tr , '\n' <<<"$1" | awk -F '[(x)]+' '{ for (i = 0; i < ($2 ? $2 : 1); ++i) print $1 }'
}

# Replaces this shell with posterium on all ranks of the job. Without --cpus-per-task, a node's ranks divide its
# allocated CPUs.
exec_program() {
  load_modules >&2
  local rank_count cpus_per_rank binding=()
  read -r rank_count cpus_per_rank < <(
    paste <(expand_node_counts "$SLURM_TASKS_PER_NODE") <(expand_node_counts "$SLURM_JOB_CPUS_PER_NODE") |
      awk '{ ranks += $1; if (NR == 1 || $2 / $1 < min) min = $2 / $1 } END { print ranks, min < 1 ? 1 : int(min) }'
  )
  export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-$cpus_per_rank}
  if [[ $bind == yes ]]; then
    export OMP_PLACES=${OMP_PLACES:-cores} OMP_PROC_BIND=${OMP_PROC_BIND:-close}
    binding=(--cpu-bind=cores)
  fi
  if [[ $launcher == srun ]]; then
    # srun does not inherit --cpus-per-task.
    exec srun --ntasks="$rank_count" "${srun_options[@]}" "${binding[@]}" --cpus-per-task="$OMP_NUM_THREADS" "$program" "$@"
  fi
  # posterium divides a node's CPUs among unbound ranks.
  exec mpirun "${mpirun_options[@]}" --bind-to none -x OMP_NUM_THREADS ${OMP_PLACES:+-x OMP_PLACES} \
    ${OMP_PROC_BIND:+-x OMP_PROC_BIND} "$program" "$@"
}

run_program() (exec_program "$@")

# write_atomically FILE COMMAND...: the command's standard output replaces FILE only if the command succeeds.
write_atomically() {
  temporary_file=$1.${SLURM_JOB_ID:-$$}.tmp
  trap 'rm -f "$temporary_file"' EXIT
  "${@:2}" >"$temporary_file"
  mv -f "$temporary_file" "$1"
}

# Runs posterium with a checkpoint. Slurm sends SIGUSR1 to this shell before the time limit, the launcher forwards it to
# the ranks, they exit with code 75, and the job is requeued.
run_with_checkpoint() {
  local checkpoint=(--checkpoint "posterium-$SLURM_JOB_ID.checkpoint") exit_code=0 launcher_pid argument
  for argument in "$@"; do
    [[ $argument != --checkpoint && $argument != --checkpoint=* ]] || checkpoint=()
  done
  exec_program "$@" "${checkpoint[@]}" --resume &
  launcher_pid=$!
  trap 'is_signaled=yes; kill -USR1 "$launcher_pid" 2>/dev/null || true' USR1
  # A trapped signal interrupts wait.
  for ((;;)); do
    is_signaled=no
    wait "$launcher_pid" && exit_code=0 || exit_code=$?
    [[ $is_signaled == yes && $exit_code -gt 128 ]] || break
  done
  if ((exit_code == 75)); then
    # One task of an array has the array's own job ID, which would requeue every task.
    local job_id=$SLURM_JOB_ID
    [[ -z ${SLURM_ARRAY_JOB_ID:-} ]] || job_id=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
    scontrol requeue "$job_id"
  fi
  return "$exit_code"
}
