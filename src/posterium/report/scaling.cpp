#include "posterium/report/scaling.hpp"

#include <nlohmann/json.hpp>

#include <cmath>
#include <set>

#include "posterium/report/plot.hpp"

namespace posterium::report {
namespace {

ScalingStudy::Run parse_run(const io::Json& summary) {
  const double iteration_seconds = summary.value("evaluation_seconds", summary.value("step_seconds", 0.0));
  ScalingStudy::Run run{summary.at("ranks"),
                        summary.at("threads"),
                        summary.at("rows"),
                        summary.at("seconds"),
                        iteration_seconds > 0 ? iteration_seconds : NAN,
                        summary.at("peak_memory_mb"),
                        0,
                        {},
                        summary.value("gpus", Index{0})};
  for (const auto& [name, times] : summary.at("phases").items()) {
    run.phase_seconds[name] = times.at("slowest");
    run.imbalance += (run.phase_seconds[name] - times.at("fastest").get<double>()) / run.seconds;
  }
  return run;
}

/// A key that is equal for the runs of one study.
std::string make_study_key(const io::Json& summary, bool is_weak) {
  io::Json options = summary.at("options");
  for (const char* key : io::execution_options) options.erase(key);
  io::Json problem_size = summary.at("rows");
  if (is_weak) {
    // Generated tasks have no row count, so their problem size is the batch size.
    const double global_size = problem_size == 0 ? options.value("batch", 0.0) : problem_size.get<double>();
    problem_size = fmt::format("{:.3g}", global_size / parse_run(summary).get_processor_count());
    for (const char* key : {"rows", "batch", "data", "labels"}) options.erase(key);
  }
  return io::serialize_json(
      {summary.at("model"), summary.value("solver", ""), summary.value("device", "cpu"), options, problem_size});
}

ScalingStudy make_study(const std::vector<const io::Json*>& summaries_in_study, bool is_weak) {
  const io::Json& first_summary = *summaries_in_study[0];
  ScalingStudy study{
      fmt::format("{}{}, {}", first_summary["model"].get<std::string>(),
                  first_summary.contains("solver") ? ' ' + first_summary["solver"].get<std::string>() : "",
                  first_summary["options"].value("data", "")),
      is_weak,
      {}};
  for (const io::Json* summary : summaries_in_study) study.runs.push_back(parse_run(*summary));
  std::ranges::sort(study.runs, {}, [](const ScalingStudy::Run& run) {
    return std::tuple(run.get_processor_count(), run.rank_count, run.seconds);
  });
  study.runs.erase(
      std::ranges::unique(study.runs, {},
                          [](const ScalingStudy::Run& run) { return std::pair(run.rank_count, run.thread_count); })
          .begin(),
      study.runs.end());
  return study;
}

std::set<std::string> list_phase_names(std::span<const ScalingStudy> studies) {
  std::set<std::string> names;
  for (const ScalingStudy& study : studies) {
    for (const ScalingStudy::Run& run : study.runs) {
      for (const auto& [name, seconds] : run.phase_seconds) names.insert(name);
    }
  }
  return names;
}

std::string plot_phase_fractions(const ScalingStudy& study) {
  std::vector<std::string> labels;
  labels.reserve(study.runs.size());
  for (const ScalingStudy::Run& run : study.runs)
    labels.push_back(fmt::format("{} × {}", run.rank_count, run.thread_count));
  Plot plot(Axis::make_categorical("ranks × threads", labels), {"fraction of the time"});
  const std::set<std::string> names = list_phase_names({&study, 1});
  for (double position = 0; const ScalingStudy::Run& run : study.runs) {
    double total_seconds = 0;
    for (const auto& [name, seconds] : run.phase_seconds) total_seconds += seconds;
    for (double cumulative_fraction = 0; const auto& [name, seconds] : run.phase_seconds) {
      const auto color = static_cast<int>(std::distance(names.begin(), names.find(name)));
      if (seconds > 0.01 * total_seconds)
        plot.add_rectangle(position + 0.15, position + 0.85, cumulative_fraction,
                           cumulative_fraction + seconds / total_seconds, color, name);
      cumulative_fraction += seconds / total_seconds;
    }
    position += 1;
  }
  return plot.to_svg();
}

}  // namespace

double ScalingStudy::compute_efficiency(const Run& run) const {
  return runs[0].seconds / run.seconds * (is_weak ? 1 : runs[0].get_processor_count() / run.get_processor_count());
}

std::vector<ScalingStudy> group_runs(const std::vector<io::Json>& summaries) {
  std::map<std::string, std::vector<const io::Json*>> strong_groups;
  std::map<std::string, std::vector<const io::Json*>> weak_groups;
  for (const io::Json& summary : summaries) strong_groups[make_study_key(summary, false)].push_back(&summary);
  std::vector<ScalingStudy> studies;
  for (const auto& [key, summaries_in_study] : strong_groups) {
    if (ScalingStudy study = make_study(summaries_in_study, false); study.runs.size() > 1) {
      studies.push_back(std::move(study));
    } else {
      weak_groups[make_study_key(*summaries_in_study[0], true)].append_range(summaries_in_study);
    }
  }
  for (const auto& [key, summaries_in_study] : weak_groups) {
    studies.push_back(make_study(summaries_in_study, true));
    studies.back().is_weak = studies.back().runs.size() > 1;
  }
  for (Index number = 1; ScalingStudy& study : studies) study.name = fmt::format("{}. {}", number++, study.name);
  return studies;
}

std::vector<std::vector<std::string>> tabulate_studies(std::span<const ScalingStudy> studies) {
  std::vector<std::vector<std::string>> rows{{"study", "kind", "ranks", "threads", "rows", "seconds", "unit_seconds",
                                              "speed_up", "efficiency", "core_hours", "peak_memory_mb", "imbalance",
                                              "gpus"}};
  const std::set<std::string> phases = list_phase_names(studies);
  for (const std::string& phase : phases) rows[0].push_back(phase + "_seconds");
  for (const ScalingStudy& study : studies) {
    for (const ScalingStudy::Run& run : study.runs) {
      Vector metrics{run.seconds,
                     run.iteration_seconds,
                     study.compute_speedup(run),
                     study.compute_efficiency(run),
                     run.seconds * run.get_core_count() / 3600,
                     run.memory_mb,
                     run.imbalance,
                     static_cast<double>(run.gpu_count)};
      for (const std::string& phase : phases)
        metrics.push_back(run.phase_seconds.contains(phase) ? run.phase_seconds.at(phase) : NAN);
      rows.push_back({study.name, study.is_weak ? "weak" : "strong", std::to_string(run.rank_count),
                      std::to_string(run.thread_count), std::to_string(run.row_count)});
      for (const double metric : metrics)
        rows.back().push_back(std::isnan(metric) ? "" : fmt::format("{:.5g}", metric));
    }
  }
  return rows;
}

void add_scaling_study(Page& page, const ScalingStudy& study) {
  page.add_heading(fmt::format("{} ({} scaling)", study.name, study.is_weak ? "weak" : "strong"));
  auto rows = tabulate_studies({&study, 1});
  for (std::vector<std::string>& row : rows) row.erase(row.begin(), row.begin() + 2);
  page.add_table(rows);

  const auto collect_series = [&](auto projection) {
    Vector values;
    for (const ScalingStudy::Run& run : study.runs) values.push_back(std::invoke(projection, run));
    return values;
  };
  const Vector processor_counts = collect_series(&ScalingStudy::Run::get_processor_count);
  // Ideal scaling is proportional to the processor count raised to `ideal_exponent`.
  const auto add_chart = [&](const char* name, const Vector& values, int ideal_exponent, const char* caption) {
    if (std::isnan(values[0])) return;
    const Vector ideal = collect_series([&](const ScalingStudy::Run& run) {
      return values[0] * std::pow(run.get_processor_count() / processor_counts[0], ideal_exponent);
    });
    Plot plot(Axis::make_enclosing(study.runs[0].gpu_count > 0 ? "GPUs" : "cores", processor_counts, true),
              Axis::make_enclosing(name, concatenate_rows(as_column(values), as_column(ideal)).flat(), true));
    page.add_figure(plot.add_line(processor_counts, ideal, Plot::gray, "ideal")
                        .add_line(processor_counts, values)
                        .add_points(processor_counts, values)
                        .to_svg(),
                    caption);
  };
  const int cost_exponent = study.is_weak ? 0 : -1;
  add_chart("seconds", collect_series(&ScalingStudy::Run::seconds), cost_exponent, "Total time.");
  add_chart("seconds", collect_series(&ScalingStudy::Run::iteration_seconds), cost_exponent,
            "Time per evaluation or step.");
  add_chart("speedup", collect_series([&](const ScalingStudy::Run& run) { return study.compute_speedup(run); }), 1,
            "Speedup relative to the first run.");
  add_chart("efficiency", collect_series([&](const ScalingStudy::Run& run) { return study.compute_efficiency(run); }),
            0, "Parallel efficiency.");
  add_chart("MB", collect_series(&ScalingStudy::Run::memory_mb), cost_exponent,
            "Peak memory, as the maximum over ranks.");
  page.add_figure(plot_phase_fractions(study), "Time split by phase, on each phase's slowest rank.");
}

}  // namespace posterium::report
