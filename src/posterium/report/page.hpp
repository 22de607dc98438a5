#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "posterium/io/model_file.hpp"

namespace posterium::report {

/// Escapes `text` for use in HTML or SVG content and attributes.
std::string escape_html(std::string_view text);

/// A self-contained HTML page, without scripts or external resources.
class Page {
 public:
  explicit Page(const std::string& title);

  void add_heading(const std::string& text);
  /// The first row is the header.
  void add_table(const std::vector<std::vector<std::string>>& rows);
  /// Lists the keys and formatted values of `object`, except nested objects, nulls and empty arrays.
  void add_properties(const io::Json& object);
  /// `markup` is inserted verbatim; `caption` is escaped.
  void add_figure(const std::string& markup, const std::string& caption, bool is_thumbnail = false);

  /// Writes rank 0's page. Collective.
  void write(const parallel::Communicator& comm, const std::string& path) const;

 private:
  std::string html_;
};

}  // namespace posterium::report
