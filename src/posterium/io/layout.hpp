#pragma once

#include "posterium/io/record_sample.hpp"

namespace posterium::io {

/// The dialect, header and body of a text file. The views point into the text given to `detect_layout`.
struct Layout {
  /// Whether a record of the body is a row of the table, and not a blank line, a comment or a repeated header.
  bool is_row(std::string_view record) const {
    if (is_empty_record(record, dialect)) return is_empty_row(record);
    return record != header_text && !is_comment(record);
  }
  /// The fields of a row, without trailing filler or annotations. A malformed row does not have `column_count` of them.
  void split_row(std::string_view record, Fields& fields) const;
  bool is_empty_row(std::string_view record) const;
  /// A record that starts with # or % is a row only if it has the table's shape.
  bool is_comment(std::string_view record) const;

  Dialect dialect;
  LearnedDialect learned_dialect;
  std::vector<std::string> names;  ///< Empty if there is no header.
  std::string_view header_text;
  Index column_count = 0;
  std::vector<FieldType> column_types;
  std::vector<std::string> missing_markers;
  bool keeps_empty_records = false;
  std::string_view body;
  Index first_line = 1;  ///< The one-based line number at which `body` starts.
  std::vector<std::string> notes;
};

/// Detects the properties that `format` does not specify, from the first and last records of `text`.
Layout detect_layout(std::string_view text, const std::string& path, const Format& format);

}  // namespace posterium::io
