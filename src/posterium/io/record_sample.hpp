#pragma once

#include "posterium/io/records.hpp"
#include "posterium/io/table.hpp"

/// The first records of a text file, from which its layout is detected.
namespace posterium::io {

inline constexpr std::size_t max_sample_bytes = 1 << 20;

enum class FieldType { missing, number, date, word };

/// A number may have either decimal mark, and a date any order. `markers` are additional missing-value markers.
FieldType classify_field(std::string_view field, std::span<const std::string> markers);

inline bool is_value(FieldType type) { return type == FieldType::number || type == FieldType::date; }

using Fields = std::vector<std::string_view>;

/// The number of fields up to the last that is not filler.
Index get_extent(const Fields& fields);

struct SampledRecord {
  std::string_view text;  ///< Of a comment, without its marker.
  Index line = 0;
  Fields fields;
  std::vector<FieldType> types;

  Index count_fields() const { return std::ssize(fields); }
  Index count_values() const { return std::ranges::count_if(types, is_value); }
};

/// Empty records are omitted.
struct RecordSample {
  RecordSample(std::string_view text, Index first_line, const Dialect& dialect, const Format& format,
               const std::string& path);

  std::vector<SampledRecord> rows;
  std::vector<SampledRecord> comments;
  /// The most frequent number of fields. Rows of values outweigh titles and headers.
  Index field_count = 1;
};

/// Whether the first field of every row is a row name that the header omits, as in the output of R's write.table.
bool has_row_names(std::span<const SampledRecord> rows, const Dialect& dialect);

/// Whether `fields` include every one of `names`, compared by `normalize_name`. False if there are no `names`.
bool contains_names(const Fields& fields, std::span<const std::string> names);

}  // namespace posterium::io
