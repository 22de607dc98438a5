#pragma once

#include <string>
#include <vector>

#include "posterium/io/dates.hpp"

namespace posterium::io {

/// A `category` is read as its index among the levels, and an `identifier` as its `compute_identifier_key`.
enum class ColumnKind { number, date, category, identifier };
inline constexpr EnumNames<ColumnKind, 4> column_kind_names{"column kind",
                                                            {"number", "date", "category", "identifier"}};

/// A column of a table, and how to read it.
struct Column {
  std::string name;
  /// The zero-based column index in the table; −1 for a target that is read from a label file.
  Index position = -1;
  ColumnKind kind = ColumnKind::number;
  DateOrder date_order = DateOrder::ymd;
  /// For a category, its levels. For an identifier, the missing-value markers that are valid keys.
  std::vector<std::string> levels{};
  /// False in older models, whose levels hold the shortest spelling of each number.
  bool has_verbatim_levels = false;
  /// False if the training dates read the same in every order, as ISO 8601 dates do.
  bool is_date_order_known = true;
  /// Appended to the error message for an unreadable cell. It is not stored in a model.
  std::string error_hint{};

  /// The value of a category whose text is not among the levels.
  static constexpr double unknown_level = -1;
  /// Returns the index of `text` in `levels`, or `unknown_level`. An exact match precedes a normalized one.
  double find_level(std::string_view text) const;
};

std::string to_lower_case(std::string_view text);

/// The level for a cell: `text` after `normalize_spaces`. Only a float in printf's %e format is shortened.
std::string to_level_name(std::string_view text);

/// The form in which levels from different files are compared if none matches exactly: 7.0 is 7, and 2,5 is 2.5.
std::string normalize_level(std::string_view text);

/// The form in which column names are compared if none matches exactly: in lower case, without a leading comment
/// marker or a trailing comma.
std::string normalize_name(std::string_view name);

/// `text` as older models stored it if their training file was not UTF-8: with U+FFFD for each non-ASCII character.
std::string mask_non_ascii(std::string_view text);

/// The number of which `text` is the shortest spelling, or else a 53-bit hash of `text`. So 7, 007 and 7.0 differ.
double compute_identifier_key(std::string_view text);

}  // namespace posterium::io
