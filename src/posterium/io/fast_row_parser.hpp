#pragma once

#include "posterium/core/matrix.hpp"
#include "posterium/io/column.hpp"
#include "posterium/io/records.hpp"

namespace posterium::io {

/// The fast path of the text reader: parses, in one pass, a single-line row with `column_count` fields of which at
/// least one is an unquoted number. Other rows need `consume_record` and `split_fields`. Not thread-safe.
class FastRowParser {
 public:
  /// A field that the caller must convert, and its index in `columns`.
  struct UnparsedField {
    Index output_column;
    std::string_view text;
  };

  FastRowParser(Index column_count, const Dialect& dialect, const std::vector<Column>& columns);

  /// Consumes a row from `remaining` and writes its numbers to the 1 × `columns.size()` view `row`. Returns false, and
  /// consumes nothing, if the fast path does not apply.
  bool parse_row(std::string_view& remaining, MutableView row);
  /// The fields that the last successful `parse_row` did not convert.
  std::span<const UnparsedField> get_unparsed_fields() const { return unparsed_fields_; }

 private:
  struct Field {
    Index output_column = -1;  ///< −1 if the field is not requested.
    bool is_number = false;
  };
  bool is_field_end(char c) const { return c == dialect_.separator || c == dialect_.newline || c == '\r'; }
  /// Returns the end of the field at `cursor`, or null if the field needs the full grammar.
  const char* scan_text_field(const char* cursor, const char* end, Index output_column);

  Dialect dialect_;
  std::vector<Field> fields_;
  std::vector<UnparsedField> unparsed_fields_;
};

}  // namespace posterium::io
