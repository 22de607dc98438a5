// The libFuzzer target that scripts/fuzz runs. The first byte selects the parser. The only permitted failure is an
// `Error`.

#include <cmath>
#include <utility>

#include "posterium/bnn/network.hpp"
#include "posterium/io/dates.hpp"
#include "posterium/io/fast_row_parser.hpp"
#include "posterium/io/layout.hpp"
#include "posterium/io/raw_array.hpp"
#include "posterium/kernels/expression.hpp"

namespace posterium {
namespace {

/// Aborts if the fast parser accepts the first row of `text` and its result differs from that of the general parser.
void check_fast_row_parser(std::string_view text, const io::Layout& layout) {
  const Index column_count = layout.column_count;
  const io::Dialect& dialect = layout.dialect;
  std::vector<io::Column> columns;
  for (const Index j : list_indices({0, column_count})) columns.push_back({"", j});
  io::FastRowParser parser(column_count, dialect, columns);
  Matrix row(1, column_count);
  std::string_view remaining_text = text;
  if (!parser.parse_row(remaining_text, row)) return;
  std::vector<std::string_view> fields;
  const std::string_view record = io::consume_record(text, dialect).text;
  layout.split_row(record, fields);
  if (!layout.is_row(record) || text.size() != remaining_text.size() || std::ssize(fields) != column_count)
    std::abort();
  for (const auto& [output_column, field] : parser.get_unparsed_fields()) {
    if (std::exchange(fields[output_column], "0") != field) std::abort();
    row(0, output_column) = 0;
  }
  for (Index j = 0; j < column_count; ++j) {
    const std::optional<double> number = io::parse_field(fields[j], dialect);
    if (!number || (*number != row(0, j) && !std::isnan(*number))) std::abort();
  }
}

void read_text(std::string_view text) {
  const io::Layout layout = io::detect_layout(text, "table", {});
  std::vector<std::string_view> fields;
  for (std::string_view remaining_text = layout.body; !remaining_text.empty();) {
    check_fast_row_parser(remaining_text, layout);
    const std::string_view record = io::consume_record(remaining_text, layout.dialect).text;
    if (!layout.is_row(record)) continue;
    layout.split_row(record, fields);
    for (const std::string_view field : fields) io::parse_field(io::unescape_field(field), layout.dialect);
  }
}

void read_array(const io::RawArray& array) {
  if (std::ranges::count(array.get_shape(), 0) > 0) return;
  const Index column_count =
      std::reduce(array.get_shape().begin() + 1, array.get_shape().end(), Index{1}, std::multiplies());
  Vector column(array.get_shape()[0]);
  array.read_column(column_count - 1, 0, column);
}

void run_parser(int selector, std::string_view text) {
  switch (selector % 7) {
    case 0: read_text(text); break;
    case 1: read_array(io::RawArray::parse_npy(text, "array")); break;
    case 2: read_array(io::RawArray::parse_idx(text, "array")); break;
    case 3: io::parse_date(text, static_cast<io::DateOrder>(selector / 7 % 4)); break;
    case 4: parse_duration(text); break;
    case 5: kernels::to_expression(kernels::parse_kernel(std::string(text), kernels::make_default_inputs(3))); break;
    case 6: bnn::Network(std::string(text), {28, 28, 3}, 10).count_flops(); break;
    default: std::unreachable();
  }
}

}  // namespace
}  // namespace posterium

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    if (size > 0) posterium::run_parser(data[0], {reinterpret_cast<const char*>(data) + 1, size - 1});
  } catch (const posterium::Error&) {
    return 0;
  }
  return 0;
}
