#pragma once

#include "posterium/report/page.hpp"

namespace posterium::report {

/// Runs of one workload on different numbers of cores or GPUs.
struct ScalingStudy {
  struct Run {
    Index rank_count = 0;
    Index thread_count = 0;
    Index row_count = 0;
    double seconds = 0;
    double iteration_seconds = 0;  ///< Of an evaluation or a step; NaN if there is none.
    double memory_mb = 0;
    /// The sum over phases of the slowest rank's time minus the fastest rank's, as a fraction of `seconds`.
    double imbalance = 0;
    std::map<std::string, double> phase_seconds;
    Index gpu_count = 0;

    double get_core_count() const { return static_cast<double>(rank_count * thread_count); }
    /// The resource that the study scales: GPUs if the run used any, and otherwise cores.
    double get_processor_count() const { return gpu_count > 0 ? static_cast<double>(gpu_count) : get_core_count(); }
  };

  std::string name;
  bool is_weak = false;
  std::vector<Run> runs;  ///< By ascending processor count. Of repeated runs, only the fastest.

  /// The parallel efficiency relative to the first run.
  double compute_efficiency(const Run& run) const;
  /// The speedup relative to the first run; in a weak scaling study, the scaled speedup.
  double compute_speedup(const Run& run) const {
    return compute_efficiency(run) * run.get_processor_count() / runs[0].get_processor_count();
  }
};

/// Groups `summaries` with equal model, solver, device and options. Runs with equal row counts form a strong scaling
/// study. Remaining runs with an equal row count or batch size per processor form a weak scaling study.
std::vector<ScalingStudy> group_runs(const std::vector<io::Json>& summaries);

/// Returns a header row, and then a row for each run.
std::vector<std::vector<std::string>> tabulate_studies(std::span<const ScalingStudy> studies);

void add_scaling_study(Page& page, const ScalingStudy& study);

}  // namespace posterium::report
