#include "posterium/io/table_writer.hpp"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <cmath>

#include "posterium/core/error.hpp"
#include "posterium/core/text.hpp"
#include "posterium/core/threads.hpp"
#include "posterium/io/hdf5.hpp"
#include "posterium/io/raw_array.hpp"
#include "posterium/io/records.hpp"

namespace posterium::io {
namespace {

char get_separator(const std::string& path) { return path.ends_with(".tsv") ? '\t' : ','; }

/// Quotes `text` as in RFC 4180, and prefixes an apostrophe if a spreadsheet would evaluate it as a formula.
std::string escape_cell(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0 && !is_numeric_field(text)) text.insert(0, "'");
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

std::string format_rows(View values, const TextColumns& leading_columns, Range row_range, char separator) {
  constexpr Index max_number_length = 25;
  Index capacity = row_range.size() * values.cols() * max_number_length;
  for (const std::vector<std::string>& column : leading_columns) {
    for (Index i = row_range.begin; i < row_range.end; ++i) capacity += 2 * std::ssize(column[i]) + 4;
  }
  std::string text(capacity, '\0');
  char* end = text.data();
  for (Index i = row_range.begin; i < row_range.end; ++i) {
    for (const std::vector<std::string>& column : leading_columns) {
      end = std::ranges::copy(escape_cell(column[i]), end).out;
      *end++ = separator;
    }
    for (Index j = 0; j < values.cols(); ++j) {
      if (!std::isnan(values(i, j))) {
        end = fmt::format_to(end, FMT_COMPILE("{}"), values(i, j));
      } else if (values.cols() == 1 && leading_columns.empty()) {
        end = fmt::format_to(end, "\"\"");  // Readers skip a blank line.
      }
      *end++ = j + 1 < values.cols() ? separator : '\n';
    }
  }
  text.resize(end - text.data());
  return text;
}

Matrix parse_text_columns(const TextColumns& texts, Index row_count) {
  Matrix numbers(row_count, std::ssize(texts));
  for (Index j = 0; j < numbers.cols(); ++j) {
    std::ranges::transform(texts[j], numbers.col(j).begin(), [](const std::string& text) {
      const std::optional<double> number = parse_field(text, {});
      if (!number && !is_missing(text))
        throw_input_error("a binary file cannot keep the text {}; write a .csv file", quote_text(text));
      return number.value_or(NAN);
    });
  }
  return numbers;
}

}  // namespace

void require_writable_table(const parallel::Communicator& comm, const std::string& path,
                            const std::vector<std::string>& inputs) {
  if (path.ends_with(".gz")) throw_input_error("cannot write {}: omit -o and pipe the output to gzip", path);
  require_writable(comm, path, inputs);
}

TableWriter::TableWriter(const parallel::Communicator& comm, const std::string& path, Index row_count,
                         Index column_count, const std::vector<std::string>& names, Precision precision,
                         parallel::Checkpoint* checkpoint)
    : comm_(comm),
      location_(path),
      separator_(get_separator(path)),
      row_count_(row_count),
      column_count_(column_count),
      precision_(precision),
      checkpoint_(checkpoint),
      resume_state_(load_resume_state()),
      file_(comm, location_.file_path, checkpoint != nullptr ? checkpoint->get_tag() : "", resume_state_.position) {
  if (resume_state_.position > 0 && !file_.is_resumed())
    throw_input_error(
        "the unfinished part of {} that the checkpoint refers to is gone; delete the checkpoint to restart", path);
  if (file_.is_resumed()) {
    file_.seek(resume_state_.position);
    if (location_.kind == FileKind::text) file_.truncate();
    return;
  }
  if (location_.kind == FileKind::hdf5) {
    Index offset = 0;
    comm.run_on_root([&] {
      const std::string dataset = location_.dataset.empty() ? "data" : location_.dataset;
      Hdf5File hdf5_file = Hdf5File::create(file_.get_temporary_path(), path);
      offset = hdf5_file.allocate_dataset(dataset, row_count, column_count, precision);
      if (!names.empty()) hdf5_file.write_string_attribute(dataset, "columns", names);
      hdf5_file.flush();
    });
    file_.seek(offset);
    return;
  }
  std::string header;
  for (Index j = 0; j < std::ssize(names); ++j)
    header += escape_cell(names[j]) + (j + 1 < column_count ? separator_ : '\n');
  if (location_.kind == FileKind::npy) header = make_npy_header(row_count, column_count, precision);
  file_.append(comm.is_root() ? header : "");
}

TableWriter::ResumeState TableWriter::load_resume_state() const {
  const parallel::CheckpointState saved =
      checkpoint_ != nullptr ? checkpoint_->take_saved_state("output") : parallel::CheckpointState();
  if (saved.empty()) return {};
  const Matrix state = comm_.all_gather_rows(saved.at("output"));
  return {static_cast<Index>(state(0, 0)), static_cast<Index>(state(1, 0))};
}

void TableWriter::record_progress(Index progress) {
  if (checkpoint_ == nullptr || file_.is_stream()) return;
  checkpoint_->save_if_due([&] {
    file_.preserve();
    const std::array state{static_cast<double>(progress), static_cast<double>(file_.get_position())};
    return parallel::CheckpointState{{"output", Matrix(View(state.data(), comm_.is_root() ? 2 : 0, 1))}};
  });
}

bool TableWriter::supports_block_writes(const parallel::Communicator& comm, const std::string& path) {
  return Location(path).kind != FileKind::text && !comm.any(comm.is_root() && is_stream_path(path));
}

void TableWriter::write_transposed(Index first_row, Index first_col, View block) {
  std::vector<float> floats;
  for (Index j = 0; j < block.cols(); ++j) {
    if (precision_ == Precision::float32) floats.assign(block.col(j).begin(), block.col(j).end());
    const auto bytes =
        precision_ == Precision::float32 ? std::as_bytes(std::span(floats)) : std::as_bytes(block.col(j));
    file_.write_ahead({reinterpret_cast<const char*>(bytes.data()), bytes.size()},
                      ((first_row + j) * column_count_ + first_col) * get_element_bytes(precision_));
  }
}

std::vector<std::string> TableWriter::format_levels(const std::vector<std::string>& levels,
                                                    std::span<const double> level_indices) const {
  const bool writes_names =
      location_.kind == FileKind::text ||
      std::ranges::all_of(levels, [](const std::string& level) { return parse_number(level).has_value(); });
  std::vector<std::string> texts;
  for (const double level_index : level_indices)
    texts.push_back(std::isnan(level_index) ? ""
                    : writes_names          ? levels[static_cast<Index>(level_index)]
                                            : fmt::format("{}", level_index));
  return texts;
}

void TableWriter::append(View local_rows, const TextColumns& leading_columns) {
  if (location_.kind != FileKind::text) {
    Matrix numbers;
    comm_.run_collectively([&] { numbers = parse_text_columns(leading_columns, local_rows.rows()); });
    file_.append(leading_columns.empty() ? local_rows : concatenate_columns(numbers, local_rows).view());
    return;
  }
  std::vector<std::string> chunks(get_thread_count());
  parallel_for(std::ssize(chunks), [&](Index chunk_index, int) {
    chunks[chunk_index] =
        format_rows(local_rows, leading_columns, get_even_partition(local_rows.rows(), std::ssize(chunks), chunk_index),
                    separator_);
  });
  for (std::size_t chunk_index = 1; chunk_index < chunks.size(); ++chunk_index)
    chunks[0] += std::exchange(chunks[chunk_index], {});
  file_.append(chunks[0]);
}

void write_table(const parallel::Communicator& comm, const std::string& path, View local_rows,
                 const std::vector<std::string>& names) {
  TableWriter writer(comm, path, comm.sum(local_rows.rows()), local_rows.cols(), names);
  writer.append(local_rows);
  writer.commit();
}

void write_text_rows(const parallel::Communicator& comm, const std::string& path,
                     const std::vector<std::vector<std::string>>& rows) {
  if (Location(path).kind != FileKind::text)
    throw_input_error("cannot write {}: a table with text needs a .csv file", path);
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    for (const std::string& cell : row) text += escape_cell(cell) + (&cell == &row.back() ? '\n' : get_separator(path));
  }
  OutputFile file(comm, path);
  file.append(comm.is_root() ? text : "");
  file.commit();
}

void write_table(parallel::Context& context, const std::string& path, Index row_count, Index column_count,
                 const std::vector<std::string>& names, const std::function<Matrix(Range)>& make_rows) {
  TableWriter writer(context.comm, path, row_count, column_count, names, Precision::float64, context.checkpoint.get());
  Progress progress(context.log, "writing");
  const Index batch_size = round_up(ceil_div(1 << 20, column_count), 64) * context.comm.size();
  for (Index first_row = writer.get_resumed_progress(); first_row < row_count; first_row += batch_size) {
    const Range local_range = context.comm.share(std::min(batch_size, row_count - first_row));
    writer.append(make_rows({first_row + local_range.begin, first_row + local_range.end}));
    if (first_row + batch_size < row_count) writer.record_progress(first_row + batch_size);
    progress.update(static_cast<double>(first_row + batch_size) / static_cast<double>(row_count));
  }
  writer.commit();
}

}  // namespace posterium::io
