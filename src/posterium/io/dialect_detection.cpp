#include "posterium/io/dialect_detection.hpp"

#include <map>
#include <set>

namespace posterium::io {
namespace {

char parse_separator(const std::string& name) {
  static const std::map<std::string, char> separators{{"tab", '\t'},  {"\\t", '\t'},      {"space", ' '},
                                                      {"comma", ','}, {"semicolon", ';'}, {"none", no_separator}};
  if (separators.contains(name)) return separators.at(name);
  if (name.size() != 1)
    throw_input_error("--separator {}: give one character, or tab, space or none", quote_text(name));
  return name[0];
}

double score_separator(const RecordSample& sample, char separator, const TrainingHints& hints) {
  if (sample.field_count == 1) return 0;
  double regular_count = 0;
  bool has_value = false;
  bool has_only_values = false;  // In the last regular row.
  for (const SampledRecord& row : sample.rows) {
    if (row.count_fields() != sample.field_count) continue;
    regular_count += row.count_values() > 0 ? 1 : 0.5;
    has_value |= row.count_values() > 0;
    has_only_values = !std::ranges::contains(row.types, FieldType::word) &&
                      std::ranges::none_of(row.fields, [](std::string_view field) { return field.ends_with(','); });
  }
  // Spaces between words alone are part of the text, unless they separate the model's inputs.
  if (separator == ' ' && !has_value && hints.input_count < 2) return 0;
  return regular_count * (has_value && has_only_values ? 1.3 : 1);
}

/// Whether the separator of `sample` only occurs inside the values of a single column.
bool is_single_column(const RecordSample& sample, const Dialect& dialect, const TrainingHints& hints) {
  const std::span rows = sample.rows;
  const std::span last_rows = rows.subspan(rows.size() / 2);
  if (std::ranges::all_of(last_rows, [](const SampledRecord& row) { return get_extent(row.fields) <= 1; }))
    return false;
  const auto is_split_header = [&](const SampledRecord& row) {
    return row.count_fields() == sample.field_count && row.count_values() == 0;
  };
  if (hints.input_names.size() == 1 && !has_row_names(rows.subspan(1), dialect)) {
    const auto has_name = [&](const SampledRecord& row) { return contains_names(row.fields, hints.input_names); };
    const auto is_name = [&](const SampledRecord& row) {
      return contains_names({trim_whitespace(row.text)}, hints.input_names);
    };
    const auto has_name_among_others = [&](const SampledRecord& row) {
      return get_extent(row.fields) > 1 && has_name(row);
    };
    if (std::ranges::any_of(rows, is_name) && std::ranges::none_of(rows, has_name_among_others)) return true;
  }
  if (std::ranges::any_of(rows, is_split_header)) return false;
  const bool expects_comma_decimals =
      hints.input_count == 1 && hints.dialect.decimal == ',' && hints.dialect.separator != ',';
  return std::ranges::all_of(last_rows, [&](const SampledRecord& row) {
    const FieldType type = classify_field(trim_whitespace(row.text), {});
    const bool splits_into_numbers = std::ranges::count(row.types, FieldType::number) == row.count_fields();
    return type == FieldType::missing || (type == FieldType::date && !splits_into_numbers) ||
           (type == FieldType::number && dialect.separator == ',' && expects_comma_decimals) ||
           std::ranges::contains(hints.levels, trim_whitespace(row.text));
  });
}

/// Counts the numbers that are valid with only one of the decimal marks. 1,234 is valid with both.
struct DecimalEvidence {
  void add(std::string_view field) {
    const bool is_point = parse_field(field, {.allows_grouping = true}).has_value();
    const bool is_comma = parse_field(field, {.decimal = ',', .allows_grouping = true}).has_value();
    point_count += is_point && !is_comma ? 1 : 0;
    comma_count += is_comma && !is_point ? 1 : 0;
  }
  bool empty() const { return point_count + comma_count == 0; }
  char get_mark() const { return comma_count > point_count ? ',' : '.'; }
  void apply(Dialect& dialect) const {
    dialect.decimal = get_mark();
    dialect.allows_grouping = (comma_count > 0) != (point_count > 0);
  }

  Index point_count = 0;
  Index comma_count = 0;
};

/// For a query whose numeric inputs do not determine the mark. `unused_evidence` is from the other columns.
/// Without `allows_grouping`, an ambiguous number is rejected.
void apply_training_decimal(const LearnedDialect& training, const DecimalEvidence& unused_evidence, Dialect& dialect) {
  const bool has_same_separator = dialect.separator == training.separator;
  if (dialect.separator == ',' && (!has_same_separator || training.decimal == '.')) {
    std::tie(dialect.decimal, dialect.allows_grouping) = std::pair('.', true);
  } else if (unused_evidence.empty() || unused_evidence.get_mark() == training.decimal) {
    dialect.decimal = training.decimal;
    dialect.allows_grouping = has_same_separator || training.has_digit_grouping || !unused_evidence.empty();
  } else if (has_same_separator) {
    std::tie(dialect.decimal, dialect.allows_grouping) = std::pair(',', false);
  } else {
    unused_evidence.apply(dialect);
  }
}

/// Calls visit(column, field) for each number that contains a point or a comma.
void visit_marked_numbers(std::span<const SampledRecord> rows, const auto& visit) {
  for (const SampledRecord& row : rows) {
    for (Index j = 0; j < row.count_fields(); ++j) {
      if (row.types[j] == FieldType::number && row.fields[j].find_first_of(".,") != std::string_view::npos)
        visit(j, strip_footnote(row.fields[j]));
    }
  }
}

/// For each column, whether the model reads it as something other than a number, or not at all.
std::vector<bool> find_unused_columns(std::span<const std::string> names, const TrainingHints& hints) {
  if (hints.dialect.decimal == 0 || hints.input_names.empty()) return {};
  std::set<std::string> numeric_names;
  for (const std::string& name : hints.numeric_names) numeric_names.insert(normalize_name(name));
  std::vector<bool> is_unused;
  for (const std::string& name : names) is_unused.push_back(!numeric_names.contains(normalize_name(name)));
  return is_unused;
}

}  // namespace

char detect_separator(std::string_view text, Dialect dialect, const Format& format, const std::string& path) {
  if (!format.separator.empty()) return parse_separator(format.separator);
  char best_separator = no_separator;
  double best_score = 0;
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    if (!text.substr(0, max_sample_bytes).contains(separator)) continue;
    dialect.separator = separator;
    const RecordSample sample(text, 1 + format.skip_lines, dialect, format, path);
    const double score = score_separator(sample, separator, format.hints);
    // An earlier candidate is replaced only by one that is clearly better.
    if (score <= 1.25 * best_score) continue;
    best_separator = is_single_column(sample, dialect, format.hints) ? no_separator : separator;
    best_score = score;
  }
  return best_separator;
}

LearnedDialect detect_decimal(std::span<const SampledRecord> rows, std::span<const std::string> names,
                              const Format& format, Dialect& dialect) {
  bool is_known = true;
  if (!format.decimal.empty()) {
    if (format.decimal != "." && format.decimal != ",") throw_input_error("--decimal must be '.' or ','");
    std::tie(dialect.decimal, dialect.allows_grouping) = std::pair(format.decimal[0], true);
  } else {
    const std::vector<bool> is_unused = find_unused_columns(names, format.hints);
    DecimalEvidence evidence;
    DecimalEvidence unused_evidence;
    visit_marked_numbers(rows, [&](Index j, std::string_view field) {
      (j < std::ssize(is_unused) && is_unused[j] ? unused_evidence : evidence).add(field);
    });
    evidence.apply(dialect);
    is_known = !evidence.empty();
    if (!is_known && format.hints.dialect.decimal != 0)
      apply_training_decimal(format.hints.dialect, unused_evidence, dialect);
  }
  LearnedDialect learned{dialect.separator, is_known ? dialect.decimal : '\0'};
  visit_marked_numbers(rows, [&](Index, std::string_view field) {
    learned.has_digit_grouping |= field.contains(dialect.decimal == '.' ? ',' : '.') && parse_field(field, dialect);
  });
  return learned;
}

}  // namespace posterium::io
