#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

#include "posterium/core/timing.hpp"

namespace posterium {

/// The destination of human-readable messages and progress reports. Rank-local and not thread-safe.
class Log {
 public:
  /// Discards all output.
  Log() = default;
  /// Writes to `stream`, which must be open and outlive the log.
  explicit Log(std::FILE* stream);

  /// Writes `fmt::format(format, args...)` as one line.
  template <class... Args>
  void note(fmt::format_string<Args...> format, Args&&... args) {
    if (stream_ != nullptr) write_line(fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  friend class Progress;
  void write_line(std::string_view line);
  void erase_bar();

  std::FILE* stream_ = nullptr;
  bool is_terminal_ = false;
  bool is_bar_visible_ = false;
};

/// Reports the progress of one task and its estimated remaining time: as a bar on a terminal, and otherwise as one line
/// every 10 seconds.
class Progress {
 public:
  /// `log` must outlive this object. `task` is the label of each report.
  Progress(Log& log, std::string task) : log_(log), task_(std::move(task)) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { log_.erase_bar(); }

  /// `completed_fraction` is the exact or estimated fraction of the work that is complete, in [0, 1]. `detail` is
  /// appended to the report, and is empty by default.
  void update(double completed_fraction, std::string_view detail = {});

 private:
  Log& log_;
  std::string task_;
  Stopwatch since_start_;
  Stopwatch since_last_report_;
};

}  // namespace posterium
