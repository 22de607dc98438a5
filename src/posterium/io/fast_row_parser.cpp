#include "posterium/io/fast_row_parser.hpp"

#include <fast_float/fast_float.h>

#include "posterium/core/text.hpp"

namespace posterium::io {

FastRowParser::FastRowParser(Index column_count, const Dialect& dialect, const std::vector<Column>& columns)
    : dialect_(dialect), fields_(column_count) {
  bool is_supported = dialect.separator != dialect.decimal;
  // The fast path cannot write one field to two output columns.
  for (Index k = 0; k < std::ssize(columns); ++k)
    is_supported &=
        std::exchange(fields_[columns[k].position], {k, columns[k].kind == ColumnKind::number}).output_column < 0;
  // With whitespace separators, only a number is certain to be one field, so unrequested fields must be numbers too.
  for (Field& field : fields_) field.is_number |= field.output_column < 0 && dialect.separator == ' ';
  if (!is_supported || std::ranges::none_of(fields_, &Field::is_number)) fields_.clear();
}

[[gnu::flatten]] bool FastRowParser::parse_row(std::string_view& remaining, MutableView row) {
  const char* cursor = remaining.data();
  const char* const end = cursor + std::min(remaining.size(), max_record_bytes);
  const fast_float::parse_options options(fast_float::chars_format::general, dialect_.decimal);
  unparsed_fields_.clear();
  bool has_number = false;
  for (const Field& field : fields_) {
    double value = 0;
    const auto [field_end, error] = field.is_number
                                        ? fast_float::from_chars_advanced(cursor, end, value, options)
                                        : fast_float::from_chars_result{cursor, std::errc::invalid_argument};
    if (error == std::errc() && field_end < end && is_field_end(*field_end)) {
      if (field.output_column >= 0) row(0, field.output_column) = value;
      has_number = true;
      cursor = field_end;
    } else if (cursor = scan_text_field(cursor, end, field.output_column); cursor == nullptr) {
      return false;
    }
    const bool is_last = &field == &fields_.back();
    if (is_last && *cursor == '\r' && dialect_.newline == '\n' && cursor + 1 < end) ++cursor;
    if (*cursor++ != (is_last ? dialect_.newline : dialect_.separator)) return false;
  }
  if (!has_number || has_comment_marker(remaining)) return false;
  remaining.remove_prefix(cursor - remaining.data());
  return true;
}

const char* FastRowParser::scan_text_field(const char* cursor, const char* end, Index output_column) {
  if (dialect_.separator == ' ' || cursor == end) return nullptr;
  const Index quote_length = *cursor == '"' ? 1 : 0;
  const char* field_end = std::find_if(cursor + quote_length, end, [&](char c) { return c == '"' || is_field_end(c); });
  if (end - field_end <= quote_length || (*field_end == '"') != (quote_length > 0)) return nullptr;
  if (output_column >= 0)
    unparsed_fields_.push_back({output_column, trim_whitespace({cursor + quote_length, field_end})});
  return field_end + quote_length;
}

}  // namespace posterium::io
