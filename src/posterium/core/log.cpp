#include "posterium/core/log.hpp"

#include <unistd.h>

#include <algorithm>

#include "posterium/core/text.hpp"

namespace posterium {

Log::Log(std::FILE* stream) : stream_(stream), is_terminal_(isatty(fileno(stream)) != 0) {}

void Log::write_line(std::string_view line) {
  erase_bar();
  fmt::print(stream_, "{}\n", line);
}

void Log::erase_bar() {
  if (std::exchange(is_bar_visible_, false)) std::fputs("\r\033[K", stream_);
}

void Progress::update(double completed_fraction, std::string_view detail) {
  const double interval_seconds = log_.is_terminal_ ? 0.1 : 10.0;
  if (log_.stream_ == nullptr || since_last_report_.get_elapsed_seconds() < interval_seconds) return;
  since_last_report_ = {};

  completed_fraction = std::clamp(completed_fraction, 0.01, 1.0);
  const std::string status =
      fmt::format("{:.0f}%, {} remaining{}{}", 100 * completed_fraction,
                  format_duration(since_start_.get_elapsed_seconds() * (1 - completed_fraction) / completed_fraction),
                  detail.empty() ? "" : ", ", detail);
  if (!log_.is_terminal_) {
    log_.note("{}: {}", task_, status);
    return;
  }
  constexpr int bar_width = 12;
  const std::string bar(static_cast<std::size_t>(completed_fraction * bar_width), '#');
  // Truncate to 79 columns, as a carriage return cannot erase a wrapped line.
  fmt::print(log_.stream_, "\r\033[K{:.79}", fmt::format("{} [{:<{}}] {}", task_, bar, bar_width, status));
  log_.is_bar_visible_ = true;
}

}  // namespace posterium
