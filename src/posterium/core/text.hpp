#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "posterium/core/error.hpp"
#include "posterium/core/range.hpp"

namespace posterium {

std::string_view trim_whitespace(std::string_view text);
bool is_equal_ignoring_case(std::string_view a, std::string_view b);
/// Parses all of `text` as a number, independently of the locale. Returns `nullopt` if it is not one.
std::optional<double> parse_number(std::string_view text);

/// The index of `name` in `names`, by exact match or else by case-insensitive match. Throws an input error if the match
/// is ambiguous.
std::optional<Index> find_name(std::span<const std::string> names, std::string_view name);
/// Like `find_name`, but also accepts a 1-based position. The result is 0-based.
std::optional<Index> find_name_or_number(std::span<const std::string> names, std::string_view name);

/// The offset of the first byte of the UTF-8 character that contains byte `position` of `text`.
std::size_t find_character_start(std::string_view text, std::size_t position);

/// Formats user-supplied `text` for a message: quoted, on one line, and truncated to 60 bytes.
std::string quote_text(std::string_view text);
/// Joins `names` as "a, b, c", with an ellipsis if there are more than 12.
std::string format_name_list(std::span<const std::string> names);
/// Parses 90s, 15m, 2h or 1d, or Slurm's M, M:S, H:M:S, D-H, D-H:M and D-H:M:S, and returns seconds.
std::optional<double> parse_duration(std::string_view text);
std::string format_duration(double seconds);
std::string format_bytes(double bytes);

/// The names of an enumeration whose values are 0, 1, ..., Count − 1.
template <class Enum, std::size_t Count>
struct EnumNames {
  std::string_view type_name;  ///< Identifies the enumeration in error messages.
  std::array<std::string_view, Count> names;

  std::string operator[](Enum value) const { return std::string(names[std::to_underlying(value)]); }

  /// Throws an input error that lists the choices if `name` is not in `names`.
  Enum parse(std::string_view name) const {
    const auto match = std::ranges::find(names, name);
    if (match != names.end()) return static_cast<Enum>(match - names.begin());
    std::array<std::string, Count> choices;
    std::ranges::copy(names, choices.begin());
    throw_input_error("unknown {} {}; choose from {}", type_name, quote_text(name), format_name_list(choices));
  }
};

}  // namespace posterium
