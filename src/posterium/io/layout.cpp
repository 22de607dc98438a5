#include "posterium/io/layout.hpp"

#include "posterium/io/dialect_detection.hpp"
#include "posterium/io/encoding.hpp"
#include "posterium/io/header_detection.hpp"

namespace posterium::io {
namespace {

constexpr auto npos = std::string_view::npos;

/// The unread part of a file.
struct TextCursor {
  std::string_view consume_line() {
    const std::string_view line_text = text.substr(0, text.find(newline));
    text.remove_prefix(std::min(line_text.size() + 1, text.size()));
    ++line;
    return trim_whitespace(line_text);
  }

  std::string_view text;
  char newline = '\n';
  Index line = 1;
};

void require_utf8(std::string_view text, const TextCursor& start, const std::string& path) {
  if (const std::size_t offset = find_invalid_utf8(text); offset != npos)
    throw_invalid_utf8(path, start.line + std::ranges::count(start.text.data(), &text[offset], start.newline));
}

void require_plain_text(std::string_view text, const std::string& path) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw_input_error("{}, line 1: the text is not valid UTF-8; its byte-order mark suggests --encoding {}", path,
                      text.substr(2).starts_with(std::string_view("\0\0", 2)) ? "utf-32" : "utf-16");
  }
  if (const std::size_t offset = text.substr(0, max_sample_bytes).find('\0'); offset != npos) {
    throw_input_error(
        "{} is not plain text in UTF-8, as line {} has a zero byte; save it as CSV, .npy or HDF5 (.h5), or name its "
        "encoding, as in --encoding utf-16le",
        path, 1 + std::ranges::count(text.substr(0, offset), '\n'));
  }
}

/// Consumes a GSLIB or Geo-EAS header: a title, the number of variables, and a line for each. Returns their names, or
/// nothing if the file has another format.
std::vector<std::string> consume_gslib_header(TextCursor& cursor) {
  TextCursor lookahead = cursor;
  const std::string_view title = lookahead.consume_line();
  Fields fields;
  split_fields(lookahead.consume_line(), {.separator = ' '}, fields);
  const double variable_count = parse_number(fields[0]).value_or(0);
  // With one variable, only a title of several words distinguishes the header from a column with an error.
  if (fields[0].find_first_not_of("0123456789") != npos || variable_count < (title.contains(' ') ? 1 : 2)) return {};
  std::vector<std::string> names;
  while (static_cast<double>(names.size()) < variable_count) {
    const std::string_view line = lookahead.consume_line();
    // Units, formats or grid sizes may follow the name, after a gap.
    const std::string_view name = line.substr(0, std::min(line.find("  "), line.find('\t')));
    if (classify_field(name, {}) != FieldType::word || is_numeric_field(name.substr(0, name.find_first_of(" ,;"))))
      return {};
    names.emplace_back(name);
  }
  const std::string_view row = TextCursor(lookahead).consume_line();
  split_fields(row, {.separator = row.contains(',') ? ',' : ' '}, fields);
  if (fields.size() != names.size() || std::ranges::none_of(fields, is_numeric_field)) return {};
  cursor = lookahead;
  return names;
}

/// Whether a record at the end of the file is prose, such as "Site closed", that cannot be a row.
bool is_footer(std::string_view record, const Layout& layout) {
  if (layout.column_count < 2 || !is_value(layout.column_types[0])) return false;
  Fields fields;
  split_fields(record, layout.dialect, fields);
  if (classify_field(fields[0], layout.missing_markers) != FieldType::word) return false;
  return layout.dialect.separator == ' ' ? std::ssize(fields) != layout.column_count : get_extent(fields) == 1;
}

/// Removes the blank lines, comments and footers that follow the last row.
void trim_body(Layout& layout, EmptyRecords empty_records) {
  constexpr Index max_footer_lines = 20;
  Index footer_count = 0;
  Index empty_count = 0;
  for (std::string_view& body = layout.body; !body.empty();) {
    const std::size_t start = body.substr(0, body.size() - 1).rfind(layout.dialect.newline) + 1;
    std::string_view record = body.substr(start);
    if (record.ends_with(layout.dialect.newline)) record.remove_suffix(1);
    if (std::ranges::count(record, '"') % 2 != 0) break;  // The end of a field with line breaks.
    if (is_empty_record(record, layout.dialect)) {
      const bool is_blank = record.find_first_not_of(layout.column_count == 1 ? " \t\r\x1A" : " \r\x1A") == npos;
      const bool is_row = !is_blank && layout.is_empty_row(record);
      if (is_row && empty_records == EmptyRecords::keep) break;
      empty_count += is_row ? 1 : 0;
    } else if (layout.is_row(record)) {
      if (++footer_count > max_footer_lines || !is_footer(record, layout)) break;
      layout.notes.push_back(fmt::format("{} is skipped as a footer", quote_text(trim_whitespace(record))));
    }
    body = body.substr(0, start);
  }
  if (empty_count > 0) layout.notes.push_back(fmt::format("skipped {} empty rows at the end", empty_count));
}

/// Moves `cursor` past the preamble, and past blank lines that cannot be the empty cells of a single column.
void skip_preamble(TextCursor& cursor, const Preamble& preamble, const Dialect& dialect) {
  while (cursor.line <= preamble.last_line && !cursor.text.empty())
    cursor.line += consume_record(cursor.text, dialect).line_count;
  while (preamble.names.empty() && !cursor.text.empty() && preamble.column_count == 1 &&
         TextCursor(cursor).consume_line().empty())
    cursor.consume_line();
}

}  // namespace

bool Layout::is_empty_row(std::string_view record) const {
  return keeps_empty_records && (column_count == 1 || (dialect.separator != ' ' && record.contains(dialect.separator)));
}

bool Layout::is_comment(std::string_view record) const {
  const bool is_delimited = dialect.separator != ' ';
  if (!is_delimited) record = trim_whitespace(record);
  if (!has_comment_marker(record)) return false;
  const bool starts_with_text = !column_types.empty() && !is_value(column_types[0]);
  const bool is_attached = record.size() > 1 && record[1] != ' ';
  if (is_attached && starts_with_text && is_delimited && (column_count == 1 || record.contains(dialect.separator)))
    return false;
  Fields fields;
  split_row(record, fields);
  if (std::ssize(fields) != column_count) return true;
  if (is_spreadsheet_error(fields[0])) return false;
  if (column_count == 1 || !(is_attached || (starts_with_text && is_delimited))) return true;
  // Among text columns alone, only its punctuation identifies prose.
  if (std::ranges::none_of(column_types, is_value)) return record.contains(", ");
  return std::ranges::any_of(list_indices({1, column_count}), [&](Index j) {
    return is_value(column_types[j]) && classify_field(fields[j], missing_markers) == FieldType::word;
  });
}

void Layout::split_row(std::string_view record, Fields& fields) const {
  if (is_empty_record(record, dialect)) {
    fields.assign(column_count, {});
    return;
  }
  split_fields(record, dialect, fields);
  while (std::ssize(fields) > column_count && is_filler(fields.back())) fields.pop_back();
  if (std::ssize(fields) <= column_count || column_count == 0 || column_types.back() == FieldType::word) return;
  // An unquoted separator in an earlier field would move a value, not a word, beyond the last column.
  const auto is_word = [&](Index j) { return classify_field(fields[j], missing_markers) == FieldType::word; };
  if (is_word(column_count) && !is_word(column_count - 1)) fields.resize(column_count);
}

Layout detect_layout(std::string_view text, const std::string& path, const Format& format) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  require_plain_text(text, path);
  Layout layout;
  Dialect& dialect = layout.dialect;
  if (!text.contains('\n')) dialect.newline = '\r';
  const TextCursor start{text, dialect.newline};
  TextCursor cursor = start;
  while (cursor.line <= format.skip_lines && !cursor.text.empty()) cursor.consume_line();
  // Detection would misreport an encoding error. The row parser validates the remaining text.
  require_utf8(cursor.text.substr(0, cursor.text.find(dialect.newline, max_sample_bytes)), start, path);

  Format detection_format = format;
  if (cursor.text.starts_with("sep=") && cursor.text.size() > 5) {  // Excel's hint
    if (format.separator.empty()) detection_format.separator = std::string(1, cursor.text[4]);
    cursor.consume_line();
  }
  if (!format.has_header) layout.names = consume_gslib_header(cursor);
  if (!layout.names.empty()) detection_format.has_header = false;
  dialect.separator = detect_separator(cursor.text, dialect, detection_format, path);
  const RecordSample sample(cursor.text, cursor.line, dialect, format, path);
  if (sample.rows.empty()) throw_input_error("{} is empty", path);

  Preamble preamble = detect_preamble(sample, dialect, detection_format, path);
  if (preamble.names.size() == 1 && preamble.column_count == 2 && dialect.separator == ',' && format.columns.empty())
    throw_input_error("{} has one name above two columns; if its commas are decimal marks, give --separator ';'", path);
  skip_preamble(cursor, preamble, dialect);
  if (layout.names.empty()) layout.names = std::move(preamble.names);
  layout.header_text = preamble.header_text;
  layout.column_count = preamble.column_count;
  layout.column_types = std::move(preamble.column_types);
  layout.notes = std::move(preamble.notes);
  layout.missing_markers = format.missing_markers;
  layout.keeps_empty_records = format.empty_records != EmptyRecords::skip;
  layout.body = cursor.text;
  layout.first_line = cursor.line;
  layout.learned_dialect = detect_decimal(std::span(sample.rows).subspan(preamble.first_data_index),
                                          format.columns.empty() ? layout.names : format.columns, format, dialect);
  trim_body(layout, format.empty_records);
  return layout;
}

}  // namespace posterium::io
