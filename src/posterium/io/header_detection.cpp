#include "posterium/io/header_detection.hpp"

#include <fmt/ranges.h>

#include <map>
#include <ranges>
#include <set>

#include "posterium/io/header_fields.hpp"

namespace posterium::io {
namespace {

Index count_filled(const Fields& fields) { return std::ssize(fields) - std::ranges::count_if(fields, is_filler); }

/// How a record's fields compare with the columns of numbers and dates.
struct RowProfile {
  Index value_count = 0;
  Index word_count = 0;
  Index unit_count = 0;
  std::set<std::string_view> new_words;  ///< Those that no later data row has, as it would a missing-value token.
  bool has_known_text = false;           ///< A cell of a text column recurs in a later row.

  bool is_text() const { return value_count == 0 && !new_words.empty(); }
};

/// Whether `lower` starts on the line after the last line of `upper`, whose quoted fields may contain line breaks.
bool are_adjacent(const SampledRecord& upper, const SampledRecord& lower) {
  return upper.line + std::ranges::count(upper.text, '\n') + 1 == lower.line;
}

struct Header {
  const SampledRecord* record = nullptr;
  Fields names;
};

class PreambleDetector {
 public:
  PreambleDetector(const RecordSample& sample, const Dialect& dialect, const Format& format, const std::string& path)
      : rows_(sample.rows),
        comments_(sample.comments),
        field_count_(sample.field_count),
        dialect_(dialect),
        format_(format),
        path_(path) {
    infer_column_types();
    index_words();
    data_ = {std::ranges::find_if(rows_, [&](const SampledRecord& row) { return is_data(row); }), rows_.end()};
    if (!has_value_columns()) data_ = rows_.subspan(std::min(find_first_regular() + 1, std::ssize(rows_)));
    data_width_ = measure_width(data_);
  }

  Preamble detect() && {
    const std::optional<Header> header = find_header();
    const bool has_header_row = header && !is_comment(*header->record);
    Index index = has_header_row ? get_index(*header->record) + 1 : count_titles();
    for (; header && index < std::ssize(rows_) && index < get_data_index() && is_subheader(rows_[index]); ++index) {
      if (!is_horizontal_rule(rows_[index].text)) add_note(rows_[index], "is skipped as units or further header text");
    }
    result_.first_data_index = index;
    result_.last_line = index > 0 ? rows_[index - 1].line : 0;
    for (const SampledRecord& comment : comments_) {
      if (!has_header_row && (index == std::ssize(rows_) || comment.line < rows_[index].line))
        result_.last_line = std::max(result_.last_line, comment.line);
    }
    result_.column_count = measure_width(rows_.subspan(index));
    if (header) set_names(*header);
    result_.column_types = types_;
    result_.column_types.resize(result_.column_count, FieldType::missing);
    return std::move(result_);
  }

 private:
  Index get_index(const SampledRecord& row) const { return &row - rows_.data(); }
  Index get_data_index() const { return std::ssize(rows_) - std::ssize(data_); }
  bool is_comment(const SampledRecord& record) const {
    return std::ranges::contains(comments_, record.line, &SampledRecord::line);
  }
  bool is_regular(const SampledRecord& row) const { return row.count_fields() == field_count_; }
  bool has_value_columns() const { return std::ranges::any_of(types_, is_value); }
  void add_note(const SampledRecord& record, std::string_view decision) {
    result_.notes.push_back(
        fmt::format("line {}: {} {}", record.line, quote_text(trim_whitespace(record.text)), decision));
  }

  /// From the later half of the regular rows, which is below any header.
  void infer_column_types() {
    const auto regular = list_indices_where(std::ssize(rows_), [&](Index i) { return is_regular(rows_[i]); });
    for (Index j = 0; j < field_count_; ++j) {
      std::map<FieldType, Index> counts;
      std::set<std::string_view> words;
      for (const Index i : std::span(regular).subspan(regular.size() / 2)) {
        ++counts[rows_[i].types[j]];
        if (rows_[i].types[j] == FieldType::word) words.insert(rows_[i].fields[j]);
      }
      const FieldType value = counts[FieldType::date] > counts[FieldType::number] ? FieldType::date : FieldType::number;
      const FieldType other = words.empty() ? FieldType::missing : FieldType::word;
      types_.push_back(counts[value] >= std::max<Index>(1, std::ssize(words)) ? value : other);
    }
  }

  void index_words() {
    for (const SampledRecord& row : rows_) {
      const bool is_data_like = row.count_fields() >= field_count_ && (row.count_values() > 0 || !has_value_columns());
      for (Index j = 0; is_data_like && j < field_count_; ++j) {
        // A repeated header is no evidence that its words are data.
        if (row.types[j] == FieldType::word && (row.text != rows_[0].text || !has_value_columns()))
          (is_value(types_[j]) ? last_token_lines_ : last_text_lines_)[row.fields[j]] = row.line;
      }
    }
  }

  static bool recurs_after(const std::map<std::string_view, Index>& last_lines, std::string_view word, Index line) {
    const auto entry = last_lines.find(word);
    return entry != last_lines.end() && entry->second > line;
  }

  RowProfile compute_profile(const Fields& fields, Index line) const {
    RowProfile profile;
    for (const auto [field, column_type] : std::views::zip(fields, types_)) {
      if (!is_value(column_type)) {
        profile.has_known_text |= recurs_after(last_text_lines_, field, line);
        continue;
      }
      const FieldType type = classify_field(field, format_.missing_markers);
      if (type == column_type) {
        ++profile.value_count;
      } else if (type != FieldType::missing) {
        ++profile.word_count;
        profile.unit_count += is_unit(field) ? 1 : 0;
        if (!recurs_after(last_token_lines_, field, line) && !is_spreadsheet_error(field))
          profile.new_words.insert(field);
      }
    }
    return profile;
  }
  RowProfile compute_profile(const SampledRecord& row) const { return compute_profile(row.fields, row.line); }
  RowProfile compute_profile(const Header& header) const { return compute_profile(header.names, header.record->line); }

  bool is_data(const SampledRecord& row) const {
    const bool is_annotated = row.count_fields() > field_count_ && !is_value(row.types[field_count_]);
    if (!is_regular(row) && !is_annotated) return false;
    const RowProfile profile = compute_profile(row);
    return profile.value_count > 0 && profile.new_words.empty();
  }

  /// A lone phrase that a spreadsheet padded to the table's width.
  bool is_padded_title(const Fields& fields) const {
    return count_filled(fields) == 1 && !fields[0].empty() && measure_width(rows_) > 2;
  }

  Index find_first_regular() const {
    const auto is_first = [&](const SampledRecord& row) { return is_regular(row) && !is_padded_title(row.fields); };
    const auto first_regular = std::ranges::find_if(rows_, is_first);
    return first_regular == rows_.end() ? 0 : first_regular - rows_.begin();
  }

  Index measure_width(std::span<const SampledRecord> rows) const {
    Index width = 0;
    for (const SampledRecord& row : rows) width = std::max(width, is_regular(row) ? get_extent(row.fields) : 0);
    return width;
  }

  /// Whether the columns from `count` on hold only words that follow the last number, such as "Provisional".
  bool are_annotations(Index count) const {
    return dialect_.separator == ' ' && count > 0 && count < field_count_ && is_value(types_[count - 1]) &&
           std::ranges::none_of(std::span(types_).subspan(count), is_value) && is_value(types_[0]);
  }

  /// The record as a header, if it can be split into one name for each column.
  std::optional<Header> split_header(const SampledRecord& record) const {
    Fields names = record.fields;
    const Index extent = get_extent(names);
    if (extent == 0 || is_horizontal_rule(record.text) || is_padded_title(names)) return std::nullopt;
    if (names[0] == "TOA5") return std::nullopt;  // A Campbell logger's station line.
    if ((std::ssize(names) >= field_count_ && extent <= field_count_) || extent == data_width_)
      return {{&record, names}};
    if (extent + 1 == data_width_ && has_row_names(data_, dialect_)) {
      names.emplace(names.begin());
      return {{&record, names}};
    }
    // A comment is often prose, so in a query it must also name an input.
    const std::span inputs = format_.hints.input_names;
    for (const Fields& alternative : split_header_alternatives(record.text, dialect_)) {
      const bool is_plausible = inputs.empty() || !is_comment(record) || contains_names(alternative, inputs.first(1));
      if (get_extent(alternative) == data_width_ && is_plausible) return {{&record, alternative}};
    }
    return are_annotations(extent) && !is_comment(record) ? std::optional<Header>({&record, names}) : std::nullopt;
  }

  std::optional<Header> find_header() {
    if (format_.has_header == false) return std::nullopt;
    if (format_.has_header == true) return split_header(rows_[0]).value_or(Header{rows_.data(), rows_[0].fields});
    return find_header_with_input_names()
        .or_else([&] { return has_value_columns() ? find_text_header() : find_header_above_text(); })
        .or_else([&] { return find_comment_header(); })
        .or_else([&] { return find_numeric_header(); })
        .or_else([&] { return find_mismatched_header(); });
  }

  std::optional<Header> find_header_with_input_names() const {
    if (format_.hints.input_names.empty()) return std::nullopt;
    for (const SampledRecord& row : rows_ | std::views::take(get_data_index() + 1)) {
      std::optional<Header> header = split_header(row);
      if (header && contains_names(header->names, format_.hints.input_names)) return header;
    }
    return std::nullopt;
  }

  /// In a table without numbers, the first row is the header unless its cells are levels.
  std::optional<Header> find_header_above_text() const {
    const Index index = find_first_regular();
    const SampledRecord& row = rows_[index];
    const auto is_level = [&](std::string_view field) {
      return is_missing(field) || recurs_after(last_text_lines_, field, row.line) ||
             std::ranges::contains(format_.hints.levels, field);
    };
    if (row.count_values() > 0 || std::ranges::all_of(row.fields, is_level)) return std::nullopt;
    if (index > 0 && rows_[index - 1].count_fields() + 1 == field_count_ &&
        has_row_names(rows_.subspan(index), dialect_))
      return split_header(rows_[index - 1]);
    return Header{&row, row.fields};
  }

  /// The lowest row of words above the data, or the row above that if the lower one holds units.
  std::optional<Header> find_text_header() {
    std::vector<Header> candidates;
    for (const SampledRecord& row : rows_.first(get_data_index())) {
      if (!candidates.empty() && is_row_with_error(row)) break;
      std::optional<Header> header = split_header(row);
      if (header && compute_profile(*header).is_text()) candidates.push_back(std::move(*header));
      // Words in a later paragraph show that the candidates were prose.
      const bool starts_paragraph = !candidates.empty() && row.line > candidates.back().record->line + 1 &&
                                    row.line > rows_[get_index(row) - 1].line + 1;
      if (starts_paragraph && dialect_.separator == ' ' && row.count_values() == 0 && !is_units_row(row.fields))
        candidates.clear();
    }
    const std::size_t candidate_count = candidates.size();
    while (candidates.size() > 1 && is_header_above(candidates.end()[-2], candidates.back())) candidates.pop_back();
    if (candidate_count > 1 && candidates.size() == candidate_count)
      require_title(candidates.end()[-2], candidates.back());
    return candidates.empty() ? std::nullopt : std::optional(candidates.back());
  }

  /// For a row above the first valid data row. A number above dates belongs to a table of metadata.
  bool is_row_with_error(const SampledRecord& row) const {
    return is_regular(row) && is_value(row.types[0]) && (types_[0] != FieldType::date || row.types[0] == types_[0]);
  }

  /// Two adjacent lines with a word for each column are a title and the names, or the names and unrecognized units.
  /// Throws unless `upper` is evidently a title.
  void require_title(const Header& upper, const Header& lower) {
    const SampledRecord& record = *upper.record;
    if (!format_.columns.empty() || data_width_ == 1 || !are_adjacent(record, *lower.record)) return;
    if (!is_regular(record) || count_filled(upper.names) < count_filled(lower.names) || is_units_row(upper.names))
      return;
    if (contains_names(lower.names, format_.hints.input_names) || !compute_profile(upper).is_text()) return;
    // Several delimited lines of keys and values are metadata.
    const bool is_metadata = dialect_.separator != ' ' && !is_comment(record) && get_index(record) > 0 &&
                             is_regular(rows_[get_index(record) - 1]);
    if (is_metadata || is_sentence(upper.names)) {
      add_note(record, "is skipped as a title; if it holds the column names, give --columns");
      return;
    }
    throw_input_error(
        "{0}: line {1} or line {2} may hold the column names; if line {1} is a title, give --skip-lines {1}; if line "
        "{2} holds units, give --columns '{3}'",
        path_, record.line, lower.record->line, fmt::join(upper.names, ","));
  }

  bool is_header_above(const Header& upper, const Header& lower) const {
    if (get_index(*upper.record) + 1 != get_index(*lower.record)) return false;
    const bool has_enough_names =
        count_filled(upper.names) + (upper.names[0].empty() ? 1 : 0) >= count_filled(lower.names);
    // Units with gaps are not names, even below a sparse continuation of the header.
    if (is_units_row(lower.names)) return has_enough_names || count_filled(lower.names) + 1 < data_width_;
    if (!has_enough_names || !are_adjacent(*upper.record, *lower.record) || data_width_ == 1 ||
        !is_regular(*upper.record))
      return false;
    // A title has the table's width by chance if it is split at spaces, or if there are two columns.
    const RowProfile profile = compute_profile(lower);
    return profile.has_known_text || (dialect_.separator != ' ' && (data_width_ > 2 || profile.word_count == 1));
  }

  /// The last comment above the data, as NumPy's savetxt writes it, or the one above a comment that holds units.
  std::optional<Header> find_comment_header() {
    std::optional<Header> best_header;
    bool has_units = false;
    const Index end_line = rows_[std::min(count_titles(), std::ssize(rows_) - 1)].line;
    for (const SampledRecord& comment : std::views::reverse(comments_)) {
      if (comment.line > end_line || trim_whitespace(comment.text).empty() || is_horizontal_rule(comment.text))
        continue;
      std::optional<Header> header = split_header(comment);
      const RowProfile profile = header ? compute_profile(*header) : RowProfile();
      const bool has_names = profile.word_count > profile.value_count ||
                             (header && contains_names(header->names, format_.hints.input_names));
      if (has_names) best_header = header;
      if (!is_units_row(header ? header->names : comment.fields)) break;
      has_units = true;
    }
    return best_header && !has_units ? resolve_comment_header(*best_header) : best_header;
  }

  /// `lower`, unless a query shows that the comment above it holds the names.
  Header resolve_comment_header(const Header& lower) {
    if (lower.record == comments_.data()) return lower;
    const std::optional<Header> upper = split_header(*std::prev(lower.record));
    if (!upper) return lower;
    const std::span inputs = format_.hints.input_names;
    if (contains_names(upper->names, inputs) && !contains_names(lower.names, inputs)) return *upper;
    require_title(*upper, lower);
    return lower;
  }

  /// A header of which some or all names are numbers.
  std::optional<Header> find_numeric_header() {
    const auto first_rows = rows_ | std::views::take(get_data_index() + 1);
    const auto row = std::ranges::find_if(first_rows, [&](const SampledRecord& candidate) {
      return candidate.count_values() > 0 && split_header(candidate) &&
             (is_regular(candidate) || is_value(candidate.types.back()));
    });
    if (row == first_rows.end()) return std::nullopt;
    const std::span below = rows_.subspan(get_index(*row) + 1);
    if (has_column_numbers(*row, below)) return split_header(*row);
    const bool is_header = is_data(*row) ? has_numeric_names(*row, below) : has_mixed_names(*row, below);
    if (!is_header) return std::nullopt;
    add_note(*row, "is read as the header; if it is data, give --header no");
    return split_header(*row);
  }

  /// pandas names columns 0, 1, 2, …; a data row with those values would be followed by integers too.
  static bool has_column_numbers(const SampledRecord& row, std::span<const SampledRecord> below) {
    const Index first = row.fields[0].empty() ? 1 : 0;
    const Index width = row.count_fields();
    if (below.empty() || below[0].count_fields() != width || width < first + 2) return false;
    return std::ranges::all_of(list_indices({first, width}), [&](Index j) {
      return row.fields[j] == std::to_string(j - first) && (first == 1 || below[0].fields[j].contains('.'));
    });
  }

  /// For a row with both words and values in the columns of values.
  bool has_mixed_names(const SampledRecord& row, std::span<const SampledRecord> below) const {
    const RowProfile profile = compute_profile(row);
    const NumberPattern numbers(row, below);
    if (profile.has_known_text) return false;
    if (std::ranges::all_of(profile.new_words, is_absence_token))
      return numbers.count >= 2 && numbers.is_monotonic && numbers.are_outliers;
    return (numbers.count > 0 && numbers.are_atypical) || numbers.is_evenly_spaced ||
           profile.word_count > profile.value_count ||
           (numbers.count > 0 && numbers.is_monotonic && numbers.are_integers);
  }

  /// For a row whose types are those of the data.
  bool has_numeric_names(const SampledRecord& row, std::span<const SampledRecord> below) const {
    const bool is_trained_without_names = format_.hints.input_count > 0 && format_.hints.input_names.empty();
    if (below.size() < 4 || is_trained_without_names || compute_profile(row).has_known_text) return false;
    const NumberPattern numbers(row, below);
    if (numbers.count < 2 || !numbers.is_monotonic || std::ranges::contains(row.types, FieldType::date)) return false;
    // The row's text is unique although most texts recur, so it is a name above a column of classes.
    const bool has_name_above_classes =
        std::ranges::contains(row.types, FieldType::word) && 2 * (last_text_lines_.size() - 1) <= below.size();
    if (has_name_above_classes && (numbers.are_atypical || numbers.is_evenly_spaced)) return true;
    if (numbers.count >= 3 && numbers.are_outliers) return true;
    // Only a few small numbers are evenly spaced by chance.
    const bool is_distinctive =
        (numbers.count >= 5 || numbers.first >= 100) && !NumberPattern(below[0], {}).is_evenly_spaced;
    return numbers.is_evenly_spaced && (numbers.are_atypical || is_distinctive);
  }

  /// A row of words above the data with another number of fields. Unless its alignment shows which column has no
  /// name, it leads to an error or --columns replaces it.
  std::optional<Header> find_mismatched_header() const {
    Index count = count_titles();
    while (count > 1 && (is_horizontal_rule(rows_[count - 1].text) || is_units_row(rows_[count - 1].fields))) --count;
    if (count == 0) return std::nullopt;
    const SampledRecord& row = rows_[count - 1];
    const std::string_view text = trim_whitespace(row.text);
    const bool is_title = (count_filled(row.fields) == 1 && (data_width_ > 2 || dialect_.separator != ',')) ||
                          row.count_values() > 0 || has_comment_marker(text) || is_horizontal_rule(text) ||
                          text.ends_with('.') || text.ends_with(':');
    if (is_title) return std::nullopt;
    Header header{&row, row.fields};
    // An empty name would mark an index column, which is not an input.
    if (dialect_.separator == ' ' && !data_.empty() && is_aligned_after_first_field(row, data_[0]))
      header.names.emplace(header.names.begin(), "x1");
    return header;
  }

  /// The leading rows that cannot be data: they start with a word, and are split differently from the table.
  Index count_titles() const {
    if (format_.has_header == false) return 0;
    const std::span above = rows_.first(get_data_index());
    const auto is_title = [&](const SampledRecord& row) {
      if (is_horizontal_rule(row.text)) return true;
      // A line amid other prose has the table's width by chance.
      const bool is_prose = !is_regular(above.back()) && compute_profile(row).is_text();
      return row.types[0] == FieldType::word && (!is_regular(row) || is_padded_title(row.fields) || is_prose);
    };
    return std::ranges::find_if_not(above, is_title) - above.begin();
  }

  /// Whether a row between the header and the data holds units, formats or a rule, and is not a row with an error.
  bool is_subheader(const SampledRecord& row) const {
    if (is_horizontal_rule(row.text)) return true;
    if (dialect_.separator == ' ' && !is_regular(row))
      return row.count_values() == 0 ? std::ranges::contains(row.types, FieldType::word) : is_units_row(row.fields);
    const RowProfile profile = compute_profile(row);
    if (profile.new_words.empty()) return false;
    const Index next_index = get_index(row) + 1;
    if (row.count_values() == 0 && next_index < get_data_index() && is_units_row(rows_[next_index].fields)) return true;
    // The CF unit of a dimensionless quantity is a number.
    const Index dimensionless_count = std::ranges::count(row.fields, "1") + std::ranges::count(row.fields, "1e-3");
    if (profile.value_count > 0) {
      return profile.unit_count > profile.value_count ||
             (profile.unit_count > 0 && dimensionless_count >= profile.value_count && !is_value(row.types[0]) &&
              is_value(types_[0]));
    }
    return profile.unit_count > 0 || (profile.new_words.size() >= 2 && !profile.has_known_text);
  }

  void set_names(const Header& header) {
    const Index extent = get_extent(header.names);
    std::vector<std::string>& names = result_.names;
    for (std::string_view name : std::span(header.names).first(extent)) {
      if (dialect_.separator == ' ' && name.ends_with(',')) name.remove_suffix(1);
      if (names.empty() && name.starts_with('#') && name.size() > 1) name = strip_comment_marker(name);
      names.push_back(unescape_field(name));
    }
    // Surplus names are an error of the header, not of every row.
    const bool has_surplus_names =
        extent > field_count_ && has_value_columns() && data_.size() > 2 &&
        std::ranges::none_of(data_, [&](const SampledRecord& row) { return row.count_fields() >= extent; });
    if (std::ssize(header.names) >= field_count_ && !has_surplus_names) {
      result_.column_count = std::max(result_.column_count, extent);
      names.resize(result_.column_count);
    } else if (are_annotations(extent)) {
      result_.column_count = extent;
    }
    if (has_value_columns() && std::ranges::none_of(header.record->fields, is_numeric_field))
      result_.header_text = header.record->text;
  }

  std::span<const SampledRecord> rows_;
  std::span<const SampledRecord> comments_;
  Index field_count_;
  const Dialect& dialect_;
  const Format& format_;
  const std::string& path_;
  std::vector<FieldType> types_;
  /// The last line on which each word occurs in a column of values, and in a column of text.
  std::map<std::string_view, Index> last_token_lines_;
  std::map<std::string_view, Index> last_text_lines_;
  std::span<const SampledRecord> data_;  ///< From the first row that is certainly not a title or a header of words.
  Index data_width_ = 0;
  Preamble result_;
};

}  // namespace

Preamble detect_preamble(const RecordSample& sample, const Dialect& dialect, const Format& format,
                         const std::string& path) {
  return PreambleDetector(sample, dialect, format, path).detect();
}

}  // namespace posterium::io
