#include "posterium/io/column.hpp"

#include <cmath>

#include "posterium/core/random.hpp"
#include "posterium/io/records.hpp"

namespace posterium::io {
namespace {

/// The spelling of a level in a model without `has_verbatim_levels`.
std::string shorten_decimal(std::string_view text) {
  const auto number = text.contains('.') ? parse_number(text) : std::nullopt;
  return number ? fmt::format("{}", *number) : normalize_spaces(text);
}

}  // namespace

std::string to_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string to_level_name(std::string_view text) {
  return text.contains("e+") || text.contains("e-") ? shorten_decimal(text) : normalize_spaces(text);
}

std::string normalize_level(std::string_view text) {
  std::string level = to_level_name(text);
  if (!is_numeric_field(level)) return level;
  level = to_lower_case(level);  // TRUE and True
  std::ranges::replace(level, ',', '.');
  if (level.ends_with(".0")) level.resize(level.size() - 2);
  return level;
}

std::string normalize_name(std::string_view name) {
  if (name.size() > 1 && name.ends_with(',')) name.remove_suffix(1);
  const std::string_view stripped = strip_comment_marker(name);
  return to_lower_case(normalize_spaces(stripped.empty() ? name : stripped));
}

std::string mask_non_ascii(std::string_view text) {
  std::string masked;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x80) masked += c;
    if (byte >= 0xC0) masked += "\uFFFD";
  }
  return masked;
}

double compute_identifier_key(std::string_view text) {
  const std::optional<double> number = parse_number(text);
  const bool is_short_integer = text.size() <= 15 && !text.starts_with('0') &&
                                std::ranges::all_of(text, [](char c) { return c >= '0' && c <= '9'; });
  // -0 would equal 0, and inf is not a valid key.
  if (number && (is_short_integer || (std::isfinite(*number) && fmt::format("{}", *number + 0.0) == text)))
    return *number;
  return static_cast<double>(hash_text(text) >> 11);
}

double Column::find_level(std::string_view text) const {
  auto match = std::ranges::find(levels, text);
  if (match == levels.end()) match = std::ranges::find(levels, to_level_name(text));
  if (match == levels.end() && !has_verbatim_levels) {
    match = std::ranges::find(levels, shorten_decimal(text));
    if (match == levels.end()) match = std::ranges::find(levels, mask_non_ascii(text));
  }
  if (match == levels.end() && is_numeric_field(text)) {
    const std::string normalized = normalize_level(text);
    if (std::ranges::count(levels, normalized, normalize_level) == 1)
      match = std::ranges::find(levels, normalized, normalize_level);
  }
  return match == levels.end() ? unknown_level : static_cast<double>(match - levels.begin());
}

}  // namespace posterium::io
