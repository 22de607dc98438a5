#pragma once

#include "posterium/io/record_sample.hpp"

/// Tests that tell the fields of headers, units rows and data rows apart.
namespace posterium::io {

/// Whether `field` is a common unit or is written like one, as m/s and [kg] are.
bool is_unit(std::string_view field);
/// Whether at least half of the nonempty `fields` are units.
bool is_units_row(const Fields& fields);
/// Whether `text` is a horizontal rule, as under the header of a printed table.
bool is_horizontal_rule(std::string_view text);
/// Whether `word` is a token that observation networks write for an absent value.
bool is_absence_token(std::string_view word);

/// Whether `words` are written as a sentence or a caption is, and not as a list of names.
bool is_sentence(const Fields& words);
/// Whether `names` are printed above all fields of `row` but the first, as in a table with row labels.
bool is_aligned_after_first_field(const SampledRecord& names, const SampledRecord& row);

/// The other ways in which a header may be split when it does not use the separator of the data.
std::vector<Fields> split_header_alternatives(std::string_view text, const Dialect& dialect);

/// How the numbers of one row compare with those below them. Numeric names, such as wavelengths or years, form a
/// sequence that is unlike the data.
struct NumberPattern {
  NumberPattern(const SampledRecord& row, std::span<const SampledRecord> data_rows);

  Index count = 0;
  double first = 0;
  bool is_monotonic = true;
  bool is_evenly_spaced = false;  ///< Needs three numbers.
  bool are_integers = true;
  bool are_outliers = true;
  bool are_atypical = true;  ///< Each is an outlier, or an integer above fractions.
};

}  // namespace posterium::io
