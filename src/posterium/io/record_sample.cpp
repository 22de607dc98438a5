#include "posterium/io/record_sample.hpp"

#include <map>
#include <set>

namespace posterium::io {
namespace {

constexpr Index max_sample_rows = 200;

/// A record such as "#12,1" is left to be a row, because the table's shape is not known yet.
bool is_certain_comment(const SampledRecord& record, const Dialect& dialect) {
  const std::string_view text = trim_whitespace(record.text);
  if (!has_comment_marker(text) || is_spreadsheet_error(record.fields[0])) return false;
  if (record.count_fields() == 1 || text[1] == ' ' || (text[1] == '\t' && dialect.separator != '\t')) return true;
  return dialect.separator == ' ' && record.count_values() == 0;
}

Index find_modal_field_count(const std::vector<SampledRecord>& rows) {
  std::map<Index, Index> votes;
  Index mode = 1;
  for (const SampledRecord& row : rows) {
    const bool is_data = 2 * row.count_values() > std::ranges::count(row.types, FieldType::word);
    const Index field_count = row.count_fields();
    votes[field_count] += is_data ? 4 : 1;
    // A tie goes to the later rows, which are below any title.
    if (votes[field_count] >= votes[mode]) mode = field_count;
  }
  return mode;
}

}  // namespace

FieldType classify_field(std::string_view field, std::span<const std::string> markers) {
  // Na is sodium.
  if ((is_missing(field) && field != "Na") || is_placeholder(field) || std::ranges::contains(markers, field))
    return FieldType::missing;
  if (is_numeric_field(strip_footnote(field))) return FieldType::number;
  const auto is_date = [&](DateOrder order) { return parse_date(field, order).has_value(); };
  return std::ranges::any_of(std::array{DateOrder::ymd, DateOrder::dmy, DateOrder::mdy, DateOrder::clock}, is_date)
             ? FieldType::date
             : FieldType::word;
}

Index get_extent(const Fields& fields) {
  Index count = std::ssize(fields);
  while (count > 0 && is_filler(fields[count - 1])) --count;
  return count;
}

RecordSample::RecordSample(std::string_view text, Index first_line, const Dialect& dialect, const Format& format,
                           const std::string& path) {
  const auto parse = [&](std::string_view record_text, Index line) {
    SampledRecord record{record_text, line, {}, {}};
    split_fields(record_text, dialect, record.fields);
    for (const std::string_view field : record.fields)
      record.types.push_back(classify_field(field, format.missing_markers));
    return record;
  };
  const std::size_t total_size = text.size();
  for (Index next_line = first_line; !text.empty() && std::ssize(rows) < max_sample_rows &&
                                     (rows.size() < 4 || total_size - text.size() < max_sample_bytes);) {
    const Record record = consume_record(text, dialect);
    const Index line = std::exchange(next_line, next_line + record.line_count);
    if (record.text.size() > max_record_bytes ||
        std::ranges::count(record.text, dialect.separator == ' ' ? '\t' : dialect.separator) >= max_field_count)
      throw_input_error("{}, line {}: it is over {} or {} columns; save so wide a table as .npy", path, line,
                        format_bytes(max_record_bytes), max_field_count);
    if (is_empty_record(record.text, dialect)) continue;
    SampledRecord sampled = parse(record.text, line);
    if (is_certain_comment(sampled, dialect))
      comments.push_back(parse(strip_comment_marker(record.text), line));
    else
      rows.push_back(std::move(sampled));
  }
  field_count = find_modal_field_count(rows);
}

bool has_row_names(std::span<const SampledRecord> rows, const Dialect& dialect) {
  const bool has_blank_separator = dialect.separator == ' ' || dialect.separator == '\t';
  const auto is_quoted = [](const SampledRecord& row) { return row.text.starts_with('"'); };
  const auto is_numbered = [&](const SampledRecord& row) {
    return has_blank_separator && row.text.starts_with(fmt::format("{}{}", &row - rows.data() + 1, dialect.separator));
  };
  return std::ranges::all_of(rows, is_quoted) || (rows.size() > 2 && std::ranges::all_of(rows, is_numbered));
}

bool contains_names(const Fields& fields, std::span<const std::string> names) {
  if (names.empty() || fields.size() < names.size()) return false;
  std::set<std::string> present;
  for (const std::string_view field : fields) present.insert(normalize_name(unescape_field(field)));
  return std::ranges::all_of(names, [&](const std::string& name) { return present.contains(normalize_name(name)); });
}

}  // namespace posterium::io
