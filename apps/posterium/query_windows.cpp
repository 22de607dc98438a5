#include "query_windows.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <filesystem>

namespace posterium::cli {
namespace {

/// Writes the size of `sequence`, and then its elements.
void write_sequence(std::FILE* file, const auto& sequence) {
  const std::size_t size = sequence.size();
  std::fwrite(&size, sizeof size, 1, file);
  if (size > 0) std::fwrite(sequence.data(), sizeof sequence[0], size, file);
}

[[noreturn]] void throw_spool_error() {
  throw_input_error("cannot read a temporary file in TMPDIR: {}", std::strerror(errno));
}

template <class T>
void read_elements(std::FILE* file, T* elements, std::size_t count) {
  if (count > 0 && std::fread(elements, sizeof(T), count, file) != count) throw_spool_error();
}

template <class Sequence>
Sequence read_sequence(std::FILE* file) {
  std::size_t size = 0;
  read_elements(file, &size, 1);
  Sequence sequence(size, typename Sequence::value_type());
  read_elements(file, sequence.data(), size);
  return sequence;
}

}  // namespace

bool is_lossy_as_number(std::string_view text, double number) {
  if (text.starts_with('+') || text.starts_with('-')) text.remove_prefix(1);
  return text.find_first_not_of("0123456789") == std::string_view::npos &&
         fmt::format("{:.0f}", std::abs(number)) != text;
}

QueryWindows::QueryWindows(parallel::Context& context, const MatchedTable& input, io::ReadOptions read_options,
                           std::vector<Index> kept_columns, bool needs_numeric_cells)
    : context_(context),
      input_(input),
      read_options_(std::move(read_options)),
      kept_columns_(std::move(kept_columns)),
      needs_numeric_cells_(needs_numeric_cells),
      is_spooled_(input.table->get_dialect().separator != 0) {
  const parallel::Communicator& comm = context.comm;
  io::Table& table = *input.table;
  read_options_.reads_targets = read_options_.logs_dropped_rows = read_options_.encodes_categories = false;
  Index dropped_count = 0;
  for (table.rewind(); table.advance_window(comm); ++remaining_window_count_) {
    QueryWindow window = read_window();
    row_count_ += window.count_rows();
    dropped_count += std::ssize(window.rows.dropped_rows);
    if (remaining_window_count_ == 0)
      first_window_ = std::move(window);
    else if (is_spooled_)
      is_spooled_ = !comm.any(!write_to_spool(window));
  }
  row_count_ = comm.sum(row_count_);
  dropped_count = comm.sum(dropped_count);
  if (dropped_count > 0) context.log.note("{}: left out {} rows with missing inputs", table.get_path(), dropped_count);

  if (!is_spooled_) {
    spool_.reset();
    table.rewind();
    table.advance_window(comm);  // Skips the first window, which is in memory.
  }
  comm.run_collectively([&] {
    if (spool_ && std::fseek(spool_.get(), 0, SEEK_SET) != 0) throw_spool_error();
  });
}

std::optional<QueryWindow> QueryWindows::take_next() {
  if (remaining_window_count_ == 0) return std::nullopt;
  --remaining_window_count_;
  std::optional<QueryWindow> window = std::exchange(first_window_, std::nullopt);
  if (!window && is_spooled_) {
    const auto phase = context_.phases.enter_phase("read");
    context_.comm.run_collectively([&] { window = read_from_spool(); });
  } else if (!window) {
    input_.table->advance_window(context_.comm);
    window = read_window();
  }
  io::Dataset& data = window->rows.data;
  data.x = io::encode_one_hot(data.schema, std::move(data.x));
  return window;
}

QueryWindow QueryWindows::read_window() {
  QueryWindow window{io::read_rows(context_, *input_.table, input_.schema, read_options_), {}};
  const auto phase = context_.phases.enter_phase("read");
  for (const Index column : kept_columns_) {
    std::vector<std::string>& cells = window.kept_cells.emplace_back(input_.table->read_texts(context_.comm, column));
    if (needs_numeric_cells_) context_.comm.run_collectively([&] { convert_to_numbers(column, cells); });
  }
  return window;
}

void QueryWindows::convert_to_numbers(Index column, std::vector<std::string>& cells) const {
  const io::Table& table = *input_.table;
  const bool is_category = std::ranges::any_of(input_.schema.features, [&](const io::Column& feature) {
    return feature.position == column && feature.kind == io::ColumnKind::category;
  });
  for (Index row = 0; row < std::ssize(cells); ++row) {
    const std::string& text = cells[row];
    const std::optional<double> number = table.parse_cell(text);
    std::string converted = number ? fmt::format("{}", *number) : "";
    // The level 3.10 would become the level 3.1.
    const bool changes_level = is_category && text.ends_with('0') && io::normalize_level(text) != converted;
    if (number ? is_lossy_as_number(text, *number) || changes_level : !table.is_missing(text)) {
      throw_input_error("{}, column {}: a binary file cannot keep the text {} exactly; write a .csv file",
                        table.format_row_location(row), quote_text(table.get_column_names()[column]), quote_text(text));
    }
    cells[row] = std::move(converted);
  }
}

void QueryWindows::open_spool() {
  std::error_code error;
  std::string path = std::filesystem::temp_directory_path(error) / "posterium-XXXXXX";
  const int descriptor = error ? -1 : mkstemp(path.data());
  if (descriptor < 0) return;
  unlink(path.c_str());
  spool_.reset(fdopen(descriptor, "w+b"));
  // On tmpfs, as on a diskless node, the spool consumes memory.
  struct statfs status{};
  if (fstatfs(descriptor, &status) == 0 && status.f_type == TMPFS_MAGIC) max_spool_bytes_ = 64 << 20;
}

bool QueryWindows::write_to_spool(const QueryWindow& window) {
  const auto phase = context_.phases.enter_phase("read");
  if (!spool_) open_spool();
  std::FILE* file = spool_.get();
  if (file == nullptr) return false;
  const io::Dataset& data = window.rows.data;
  write_sequence(file, std::array{data.rows(), data.x.cols(), data.noise.cols(), data.group.cols()});
  for (const Matrix* values : {&data.x, &data.noise, &data.group}) {
    if (values->size() > 0) std::fwrite(values->data(), sizeof(double), values->size(), file);
  }
  write_sequence(file, window.rows.dropped_rows);
  for (const std::vector<std::string>& cells : window.kept_cells) {
    for (const std::string& cell : cells) write_sequence(file, cell);
  }
  return std::fflush(file) == 0 && std::ferror(file) == 0 && std::ftell(file) <= max_spool_bytes_;
}

QueryWindow QueryWindows::read_from_spool() {
  std::FILE* file = spool_.get();
  const auto shape = read_sequence<std::vector<Index>>(file);
  QueryWindow window{{{Matrix(shape[0], shape[1]), Matrix(shape[0], 0)}, {}}, io::TextColumns(kept_columns_.size())};
  io::Dataset& data = window.rows.data;
  data.noise = Matrix(shape[0], shape[2]);
  data.group = Matrix(shape[0], shape[3]);
  data.schema = input_.schema;
  for (Matrix* values : {&data.x, &data.noise, &data.group}) read_elements(file, values->data(), values->size());
  window.rows.dropped_rows = read_sequence<std::vector<Index>>(file);
  for (std::vector<std::string>& cells : window.kept_cells) {
    cells.resize(window.count_rows());
    for (std::string& cell : cells) cell = read_sequence<std::string>(file);
  }
  return window;
}

}  // namespace posterium::cli
