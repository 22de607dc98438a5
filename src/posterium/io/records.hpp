#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "posterium/core/range.hpp"

/// The grammar of delimited text: records, fields and numbers.
namespace posterium::io {

/// A record that exceeds these limits is rejected, which bounds the time and memory spent on a malformed file.
inline constexpr std::size_t max_record_bytes = 16'000'000;
inline constexpr Index max_field_count = 200'000;

/// The separator of a file with one column: ASCII's unit separator, which text does not contain.
inline constexpr char no_separator = '\x1F';

struct Dialect {
  char separator = ',';  ///< A space stands for any run of spaces and tabs.
  char newline = '\n';
  char decimal = '.';
  /// Whether the other of '.' and ',' is known to group thousands.
  bool allows_grouping = false;
};

/// One logical line, without its terminator. Quoted fields may contain separators and line breaks.
struct Record {
  std::string_view text;
  Index line_count = 1;
};

/// Removes the first record and its terminator from `remaining`, and returns the record.
Record consume_record(std::string_view& remaining, const Dialect& dialect);

/// Whether `record` contains only whitespace, separators, commas, quotes and the DOS end-of-file character.
bool is_empty_record(std::string_view record, const Dialect& dialect);
inline bool has_comment_marker(std::string_view record) { return record.starts_with('#') || record.starts_with('%'); }
std::string_view strip_comment_marker(std::string_view record);

/// Replaces `fields` with those of `record`, without their surrounding whitespace and quotes.
void split_fields(std::string_view record, const Dialect& dialect, std::vector<std::string_view>& fields);
/// Replaces each doubled quote with a single one.
std::string unescape_field(std::string_view field);

/// Replaces no-break spaces with ASCII spaces, and trims whitespace.
std::string normalize_spaces(std::string_view field);

/// Whether `field` is empty or a default missing-value marker, such as NA or NaN, in any letter case.
bool is_missing(std::string_view field);
/// Whether `field` means a missing value among numbers or dates: two or more dashes or asterisks, periods, Stata's .a
/// to .z, or SPSS's #NULL!.
bool is_placeholder(std::string_view field);
/// Whether `field` is a spreadsheet error value, such as #N/A or #DIV/0!.
bool is_spreadsheet_error(std::string_view field);
/// Removes a trailing * or #, with which station records flag an estimated value.
std::string_view strip_footnote(std::string_view field);
/// Empty, or the stray commas that a spreadsheet leaves after the last column of a file with other separators.
inline bool is_filler(std::string_view field) { return field.find_first_not_of(',') == std::string_view::npos; }
/// Whether `parse_field` accepts `field` with either decimal mark.
bool is_numeric_field(std::string_view field);
/// Parses a number in `dialect`; true and false are 1 and 0.
std::optional<double> parse_field(std::string_view field, const Dialect& dialect);

}  // namespace posterium::io
