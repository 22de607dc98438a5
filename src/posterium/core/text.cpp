#include "posterium/core/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>

namespace posterium {

std::string_view trim_whitespace(std::string_view text) {
  const auto is_whitespace = [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; };
  while (!text.empty() && is_whitespace(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_whitespace(text.back())) text.remove_suffix(1);
  return text;
}

bool is_equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); });
}

std::optional<double> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const char* end = text.data() + text.size();
  const auto [parsed_end, error] = std::from_chars(text.data(), end, value);
  if (parsed_end != end || error == std::errc::invalid_argument) return std::nullopt;
  // from_chars does not distinguish overflow from underflow, but strtod does.
  return error == std::errc() ? value : std::strtod(std::string(text).c_str(), nullptr);
}

std::optional<Index> find_name(std::span<const std::string> names, std::string_view name) {
  auto matches = list_indices_where(std::ssize(names), [&](Index i) { return names[i] == name; });
  if (matches.empty()) {
    matches = list_indices_where(std::ssize(names), [&](Index i) { return is_equal_ignoring_case(names[i], name); });
  }
  if (matches.size() > 1) {
    throw_input_error("columns {} and {} are both named {}; rename one, or pass --columns", matches[0] + 1,
                      matches[1] + 1, quote_text(name));
  }
  return matches.empty() ? std::nullopt : std::optional(matches[0]);
}

std::optional<Index> find_name_or_number(std::span<const std::string> names, std::string_view name) {
  if (const auto index = find_name(names, name)) return index;
  Index number = 0;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data(), end, number).ptr != end || number < 1 || number > std::ssize(names)) return {};
  return number - 1;
}

std::size_t find_character_start(std::string_view text, std::size_t position) {
  // A UTF-8 sequence has at most three continuation bytes, each of the form 10xxxxxx.
  for (int step = 0; step < 3 && position > 0 && position < text.size() && (text[position] & 0xc0) == 0x80; ++step)
    --position;
  return position;
}

std::string quote_text(std::string_view text) {
  constexpr std::size_t max_length = 60;
  std::string excerpt(text.substr(0, find_character_start(text, std::min(text.size(), max_length))));
  std::ranges::replace_if(excerpt, [](unsigned char c) { return std::iscntrl(c) != 0; }, ' ');
  return fmt::format("'{}{}'", excerpt, text.size() > max_length ? "..." : "");
}

std::string format_name_list(std::span<const std::string> names) {
  constexpr std::size_t max_name_count = 12;
  if (names.size() <= max_name_count) return fmt::format("{}", fmt::join(names, ", "));
  return fmt::format("{}, ..., {}", fmt::join(names.first(max_name_count - 2), ", "), names.back());
}

std::optional<double> parse_duration(std::string_view text) {
  constexpr std::array<double, 4> unit_seconds{86400, 3600, 60, 1};
  const auto parse_field = [](std::string_view field) {
    return field.starts_with('-') ? NAN : parse_number(field).value_or(NAN);
  };
  double seconds = 0;
  if (const std::size_t suffix_index = std::string_view("dhms").find(text.empty() ? ' ' : text.back());
      suffix_index != std::string_view::npos) {
    seconds = parse_field(text.substr(0, text.size() - 1)) * unit_seconds[suffix_index];
  } else {
    std::size_t unit_index = text.contains('-') ? 0 : std::ranges::count(text, ':') == 2 ? 1 : 2;
    for (std::size_t begin = 0; begin <= text.size(); ++unit_index) {
      const std::size_t end = std::min(text.find(unit_index == 0 ? '-' : ':', begin), text.size());
      seconds += unit_index < unit_seconds.size()
                     ? parse_field(text.substr(begin, end - begin)) * unit_seconds[unit_index]
                     : NAN;
      begin = end + 1;
    }
  }
  return std::isfinite(seconds) ? std::optional(seconds) : std::nullopt;
}

std::string format_duration(double seconds) {
  if (seconds < 10) return fmt::format("{:.1f} s", seconds);
  if (seconds < 120) return fmt::format("{:.0f} s", seconds);
  if (seconds < 7200) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

std::string format_bytes(double bytes) {
  return bytes < 1e9 ? fmt::format("{:.0f} MB", bytes / 1e6) : fmt::format("{:.1f} GB", bytes / 1e9);
}

}  // namespace posterium
