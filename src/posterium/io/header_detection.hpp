#pragma once

#include "posterium/io/record_sample.hpp"

namespace posterium::io {

/// The records that precede the data rows of a text file, and the column types inferred from those rows.
struct Preamble {
  std::vector<std::string> names;  ///< Empty if there is no header.
  std::string_view header_text;    ///< Empty unless a repetition of it could not be a data row.
  Index column_count = 0;
  std::vector<FieldType> column_types;
  Index first_data_index = 0;  ///< An index into `RecordSample::rows`.
  Index last_line = 0;         ///< The first line of the preamble's last record; 0 if there is none.
  std::vector<std::string> notes;
};

/// Separates titles, the header and units rows from the data. `sample` has at least one row.
Preamble detect_preamble(const RecordSample& sample, const Dialect& dialect, const Format& format,
                         const std::string& path);

}  // namespace posterium::io
