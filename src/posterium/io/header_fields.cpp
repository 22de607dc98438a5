#include "posterium/io/header_fields.hpp"

#include <cmath>
#include <ranges>

namespace posterium::io {
namespace {

constexpr auto npos = std::string_view::npos;

bool contains_word(std::string_view words, std::string_view word) {
  return std::ranges::any_of(std::views::split(words, ' '),
                             [&](const auto& candidate) { return std::string_view(candidate) == word; });
}

/// Splits at tabs and at runs of two or more spaces, so that a name may contain single spaces.
Fields split_at_gaps(std::string_view text) {
  Fields fields;
  for (text = trim_whitespace(text); !text.empty();) {
    const std::size_t end = std::min({text.find("  "), text.find('\t'), text.size()});
    fields.push_back(trim_whitespace(text.substr(0, end)));
    text = trim_whitespace(text.substr(end));
  }
  return fields;
}

/// Joins each bracketed word to the word before it, as in "depth [m]".
Fields attach_units(const Fields& words) {
  Fields fields;
  for (const std::string_view word : words) {
    if (!fields.empty() && (word.starts_with('[') || word.starts_with('(')))
      fields.back() = {fields.back().data(), word.data() + word.size()};
    else
      fields.push_back(word);
  }
  return fields;
}

double parse_any_number(std::string_view field) {
  const std::string_view digits = strip_footnote(field);
  return parse_field(digits, {.allows_grouping = true})
      .or_else([&] { return parse_field(digits, {.decimal = ',', .allows_grouping = true}); })
      .value_or(NAN);
}

bool has_fraction(std::string_view field) { return field.find_first_of(".,") != npos; }

}  // namespace

bool is_unit(std::string_view field) {
  constexpr std::string_view units =
      "m cm mm km nm um ft in mi nmi s ms sec secs seconds min mn minutes h hr hrs hours d dy day days mo yr years "
      "g kg mg t l L ml mL K C F Pa hPa kPa mb mbar bar dbar psi atm V mV Volts volts A mA W kW MW kWh J N Hz kHz "
      "ppm ppb ppt psu PSU NTU kt kts knots mph rad mag Jy mJy dB UTC GMT TS RN meters metres feet inches celsius "
      "Celsius kelvin Kelvin percent count counts unitless dimensionless m2 m3 USD EUR "
      "Avg Smp Min Max Tot Std WVc";  // The last are a Campbell logger's statistics.
  const bool is_bracketed =
      (field.starts_with('[') && field.ends_with(']')) || (field.starts_with('(') && field.ends_with(')'));
  // A name that carries its unit, as "speed (m/s)" does, is not a unit.
  const bool has_symbol = field.size() <= 12 && field.find_first_of("([_") == npos && !is_missing(field) &&
                          !is_spreadsheet_error(field) &&
                          (field.find_first_of("/%^") != npos || field.contains("°") || field.contains("µ"));
  const bool is_degrees = is_equal_ignoring_case(field.substr(0, 3), "deg");
  return is_bracketed || is_degrees || (has_symbol && classify_field(field, {}) == FieldType::word) ||
         contains_word(units, field);
}

bool is_units_row(const Fields& fields) {
  const Index unit_count = std::ranges::count_if(fields, is_unit);
  return unit_count > 0 && 2 * unit_count >= std::ssize(fields) - std::ranges::count_if(fields, is_filler);
}

bool is_horizontal_rule(std::string_view text) {
  return text.find_first_not_of("-=_+*:|,; \t\r") == npos && text.find_first_of("-=_*") != npos;
}

bool is_absence_token(std::string_view word) {
  return word.find_first_not_of("-.*_/") == npos || is_spreadsheet_error(word) ||
         contains_word("M MM T NR ND nd n.d. n.a. missing Missing MISSING trace Trace", word);
}

bool is_sentence(const Fields& words) {
  const auto is_function_word = [](std::string_view word) {
    return word.ends_with(':') || contains_word("of the for from and at by with is are", word);
  };
  const auto is_lower_case_word = [](std::string_view word) {
    return word.size() > 1 && std::ranges::all_of(word, [](char c) { return c >= 'a' && c <= 'z'; });
  };
  const bool has_sentence_case = !words[0].empty() && words[0][0] >= 'A' && words[0][0] <= 'Z' &&
                                 is_lower_case_word(words[0].substr(1)) && is_lower_case_word(words.back());
  return has_sentence_case || words.back().ends_with('.') || std::ranges::any_of(words, is_function_word);
}

bool is_aligned_after_first_field(const SampledRecord& names, const SampledRecord& row) {
  const auto get_offsets = [](const SampledRecord& record, Index j) {
    const Index begin = record.fields[j].data() - record.text.data();
    return Range{begin, begin + std::ssize(record.fields[j])};
  };
  if (names.count_fields() + 1 != row.count_fields() || get_offsets(names, 0).begin < get_offsets(row, 0).end)
    return false;
  return std::ranges::all_of(std::views::iota(Index{0}, names.count_fields()), [&](Index j) {
    const Range name = get_offsets(names, j);
    const Range field = get_offsets(row, j + 1);
    return name.begin < field.end && field.begin < name.end;
  });
}

std::vector<Fields> split_header_alternatives(std::string_view text, const Dialect& dialect) {
  std::vector<Fields> alternatives;
  if (dialect.separator == no_separator || dialect.separator == ',') return alternatives;
  if (text.contains(',')) split_fields(text, {}, alternatives.emplace_back());
  if (dialect.separator != ' ' && dialect.separator != '\t') return alternatives;
  Fields words;
  split_fields(text, {.separator = ' '}, words);
  alternatives.insert(alternatives.end(), {split_at_gaps(text), attach_units(words)});
  // A label may precede the names, as NOAA's "data_fields:" does.
  if (const std::string label = to_lower_case(words[0]); label.ends_with("fields:") || label.ends_with("columns:"))
    alternatives.emplace_back(words.begin() + 1, words.end());
  return alternatives;
}

NumberPattern::NumberPattern(const SampledRecord& row, std::span<const SampledRecord> data_rows) {
  Vector numbers;
  for (Index j = 0; j < row.count_fields(); ++j) {
    if (row.types[j] != FieldType::number) continue;
    const double number = numbers.emplace_back(parse_any_number(row.fields[j]));
    double min = INFINITY;
    double max = -INFINITY;
    bool are_fractions = true;
    for (const SampledRecord& other : data_rows) {
      if (j >= other.count_fields() || other.types[j] != FieldType::number) continue;
      const double value = parse_any_number(other.fields[j]);
      std::tie(min, max) = std::pair(std::min(min, value), std::max(max, value));
      are_fractions &= has_fraction(other.fields[j]);
    }
    const bool is_outlier = min < max && (number < min - 3 * (max - min) || number > max + 3 * (max - min));
    are_integers &= !has_fraction(row.fields[j]);
    are_outliers &= is_outlier;
    are_atypical &= is_outlier || (are_fractions && !has_fraction(row.fields[j]));
  }
  count = std::ssize(numbers);
  if (count > 0) first = numbers[0];
  is_evenly_spaced = count >= 3;
  for (Index k = 1; k < count; ++k) {
    const double ratio = (numbers[k] - numbers[k - 1]) / (numbers[1] - numbers[0]);
    is_monotonic &= ratio > 0;
    is_evenly_spaced &= std::abs(ratio - 1) < 0.01;
  }
}

}  // namespace posterium::io
