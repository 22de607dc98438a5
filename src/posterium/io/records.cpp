#include "posterium/io/records.hpp"

#include <cctype>

#include "posterium/core/text.hpp"

namespace posterium::io {
namespace {

constexpr auto npos = std::string_view::npos;

bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r'; }

bool is_separator(char c, const Dialect& dialect) {
  return c == dialect.separator || (dialect.separator == ' ' && c == '\t');
}

/// Returns the offset of the quote that closes the one at `opening_quote`, or npos.
std::size_t find_closing_quote(std::string_view text, std::size_t opening_quote) {
  std::size_t offset = text.find('"', opening_quote + 1);
  while (offset != npos && offset + 1 < text.size() && text[offset + 1] == '"') offset = text.find('"', offset + 2);
  return offset;
}

/// A quote in the middle of a field, as in 5" pipe, is an ordinary character.
bool is_opening_quote(std::string_view text, std::size_t quote, const Dialect& dialect) {
  while (quote > 0 && is_blank(text[quote - 1]) && !is_separator(text[quote - 1], dialect)) --quote;
  return quote == 0 || is_separator(text[quote - 1], dialect);
}

/// Whether `mark` separates the digits of `integer_part` into groups of three, as in 12,345,678.
bool is_grouped(std::string_view integer_part, char mark) {
  if (integer_part.starts_with('-') || integer_part.starts_with('+')) integer_part.remove_prefix(1);
  if (integer_part.size() % 4 == 0 || integer_part.starts_with('0')) return false;
  for (std::size_t i = 0; i < integer_part.size(); ++i) {
    if ((integer_part.size() - i) % 4 == 0 ? integer_part[i] != mark
                                           : std::isdigit(static_cast<unsigned char>(integer_part[i])) == 0) {
      return false;
    }
  }
  return true;
}

}  // namespace

Record consume_record(std::string_view& remaining, const Dialect& dialect) {
  std::size_t end = std::min(remaining.find(dialect.newline), remaining.size());
  Index line_count = 1;
  for (std::size_t offset = remaining.substr(0, end).find('"'); offset != npos;
       offset = remaining.substr(0, end).find('"', offset + 1)) {
    if (remaining.starts_with("# ") || remaining.starts_with("% ") || !is_opening_quote(remaining, offset, dialect))
      continue;
    const std::size_t closing_quote = find_closing_quote(remaining, offset);
    if (closing_quote == npos) break;
    // A quoted field spans lines only if its closing quote ends the field, so that a stray quote cannot merge rows.
    const char next = closing_quote + 1 < remaining.size() ? remaining[closing_quote + 1] : dialect.newline;
    if (closing_quote > end && next != dialect.newline && !is_blank(next) && next != dialect.separator) continue;
    for (offset = closing_quote; end < offset; ++line_count)
      end = std::min(remaining.find(dialect.newline, end + 1), remaining.size());
  }
  const Record record{remaining.substr(0, end), line_count};
  remaining.remove_prefix(std::min(end + 1, remaining.size()));
  return record;
}

bool is_empty_record(std::string_view record, const Dialect& dialect) {
  return std::ranges::all_of(
      record, [&](char c) { return is_blank(c) || c == dialect.separator || c == ',' || c == '"' || c == '\x1A'; });
}

std::string_view strip_comment_marker(std::string_view record) {
  record = trim_whitespace(record);
  return trim_whitespace(record.substr(std::min(record.find_first_not_of("#%"), record.size())));
}

void split_fields(std::string_view record, const Dialect& dialect, std::vector<std::string_view>& fields) {
  fields.clear();
  const bool is_space_separated = dialect.separator == ' ';
  if (is_space_separated) record = trim_whitespace(record);
  for (std::size_t offset = 0; offset <= record.size();) {
    while (offset < record.size() && is_blank(record[offset]) &&
           (is_space_separated || record[offset] != dialect.separator))
      ++offset;
    const std::size_t closing_quote =
        offset < record.size() && record[offset] == '"' ? find_closing_quote(record, offset) : npos;
    const std::size_t search_start = closing_quote == npos ? offset : closing_quote;
    const std::size_t end = std::min(
        is_space_separated ? record.find_first_of(" \t", search_start) : record.find(dialect.separator, search_start),
        record.size());
    const std::string_view field = trim_whitespace(record.substr(offset, end - offset));
    fields.push_back(closing_quote != npos && field.size() == closing_quote - offset + 1
                         ? trim_whitespace(field.substr(1, field.size() - 2))
                         : field);
    offset = end + 1;
  }
}

std::string unescape_field(std::string_view field) {
  std::string text;
  for (std::size_t offset = 0; offset < field.size(); offset += field.substr(offset, 2) == "\"\"" ? 2 : 1)
    text += field[offset];
  return text;
}

std::string normalize_spaces(std::string_view field) {
  std::string text(field);
  for (const std::string_view space : {"\u00a0", "\u202f"}) {
    for (std::size_t offset = text.find(space); offset != npos; offset = text.find(space, offset))
      text.replace(offset, space.size(), " ");
  }
  return std::string(trim_whitespace(text));
}

bool is_missing(std::string_view field) {
  constexpr std::array<std::string_view, 10> markers{"",    "NA",   "N/A",  "#N/A", "<NA>",
                                                     "NaN", "null", "None", "?",    "\\N"};
  return std::ranges::any_of(markers, [&](std::string_view marker) {
    return marker.size() == field.size() && is_equal_ignoring_case(field, marker);
  });
}

bool is_placeholder(std::string_view field) {
  if (field.starts_with('.'))
    return field.find_first_not_of('.') == npos || (field.size() == 2 && field[1] >= 'a' && field[1] <= 'z');
  return (field.size() >= 2 && field.find_first_not_of("-*") == npos) || field == "#NULL!";
}

bool is_spreadsheet_error(std::string_view field) {
  constexpr std::array<std::string_view, 7> errors{"#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"};
  return std::ranges::contains(errors, field);
}

std::string_view strip_footnote(std::string_view field) {
  return field.size() > 1 && (field.ends_with('*') || field.ends_with('#')) ? field.substr(0, field.size() - 1) : field;
}

bool is_numeric_field(std::string_view field) {
  return parse_field(field, {.allows_grouping = true}) || parse_field(field, {.decimal = ',', .allows_grouping = true});
}

std::optional<double> parse_field(std::string_view field, const Dialect& dialect) {
  if (dialect.decimal == '.') {
    if (const auto number = parse_number(field)) return number;
  }
  if (is_equal_ignoring_case(field, "true")) return 1;
  if (is_equal_ignoring_case(field, "false")) return 0;

  std::string normalized = normalize_spaces(field);
  if (const std::string_view minus = "\u2212"; normalized.starts_with(minus)) normalized.replace(0, minus.size(), "-");
  for (const char mark : {' ', '\''}) {  // Neither could be a decimal mark.
    if (normalized.contains(mark) &&
        is_grouped(std::string_view(normalized).substr(0, normalized.find(dialect.decimal)), mark))
      std::erase(normalized, mark);
  }
  for (const std::string_view exponent : {"D+", "D-"}) {  // Fortran's double precision
    if (const std::size_t offset = normalized.find(exponent); offset != npos) normalized[offset] = 'E';
  }
  const char group_mark = dialect.decimal == '.' ? ',' : '.';
  if (const std::size_t last_mark = normalized.rfind(group_mark); last_mark != npos) {
    const std::string_view integer_part = std::string_view(normalized).substr(0, normalized.find(dialect.decimal));
    if (!dialect.allows_grouping || last_mark > integer_part.size() || !is_grouped(integer_part, group_mark))
      return std::nullopt;
    std::erase(normalized, group_mark);
  }
  std::ranges::replace(normalized, ',', '.');
  return parse_number(normalized);
}

}  // namespace posterium::io
