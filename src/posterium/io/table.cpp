#include "posterium/io/table.hpp"

#include <cmath>
#include <filesystem>

#include "posterium/core/text.hpp"
#include "posterium/io/array_table.hpp"
#include "posterium/io/file_version.hpp"
#include "posterium/io/records.hpp"
#include "posterium/io/source.hpp"
#include "posterium/io/text_table.hpp"

namespace posterium::io {

Table::Table(std::string path, Format format) : path_(std::move(path)), format_(std::move(format)) {
  for (const std::string& marker : format_.missing_markers) {
    if (const auto number = parse_number(marker)) missing_numbers_.push_back(*number);
  }
}

bool Table::has_index_column() const {
  return get_column_count() > 1 && (names_[0].empty() || names_[0] == "Unnamed: 0" || names_[0] == "rownames");
}

bool Table::is_missing(std::string_view text) const {
  const std::optional<double> number = missing_numbers_.empty() ? std::nullopt : parse_number(text);
  return io::is_missing(text) || std::ranges::contains(format_.missing_markers, text) ||
         (number && std::isnan(mask_missing(*number)));
}

void Table::set_column_names(std::vector<std::string> header_names, Index column_count) {
  names_ = format_.columns.empty() ? std::move(header_names) : format_.columns;
  has_names_ = !names_.empty();
  if (has_names_ && std::ssize(names_) != column_count) {
    throw_input_error("{} has {} columns but {} names ({}); give --columns with {} names", path_, column_count,
                      names_.size(), format_name_list(names_), column_count);
  }
  names_.resize(column_count);
  for (Index j = has_names_ ? 1 : 0; j < column_count; ++j) {
    if (names_[j].empty()) names_[j] = fmt::format("x{}", j + 1);
  }
}

std::unique_ptr<Table> open_table(const parallel::Communicator& comm, const std::string& path, const Format& format) {
  const Location location(path);
  const std::uint64_t version = require_same_contents(comm, location.file_path);
  FileBytes bytes;
  comm.run_collectively([&] {
    require_readable(location.file_path);
    if (comm.size() > 1 && !std::filesystem::is_regular_file(location.file_path)) {
      throw_input_error("{} is not a regular file, so several ranks cannot read it; save it first", path);
    }
  });
  if (location.kind == FileKind::npy) bytes = FileBytes::load(comm, path);
  if (location.kind == FileKind::text)
    bytes = FileBytes::load(comm, path, FileBytes::default_max_buffer_bytes, format.encoding);
  std::unique_ptr<Table> table;
  comm.run_collectively([&] {
    const auto open_bytes = location.kind == FileKind::npy ? open_npy : is_idx(bytes.view()) ? open_idx : open_text;
    table = location.kind == FileKind::hdf5 ? open_hdf5(path, format) : open_bytes(path, std::move(bytes), format);
  });
  require_unchanged(comm, location.file_path, version);
  return table;
}

}  // namespace posterium::io
