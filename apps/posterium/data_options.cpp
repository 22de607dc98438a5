#include "data_options.hpp"

namespace posterium::cli {
namespace {

constexpr EnumNames<DataOptions::Header, 3> header_names{"choice for --header", {"auto", "yes", "no"}};

std::unique_ptr<io::Table> open_and_log_notes(parallel::Context& context, const std::string& path,
                                              const io::Format& format) {
  std::unique_ptr<io::Table> table = io::open_table(context.comm, path, format);
  for (const std::string& note : table->get_notes()) context.log.note("{}: {}", path, note);
  return table;
}

}  // namespace

void DataOptions::add_options(Job& job) {
  job.begin_section("Data");
  job.add_option("--rows N", &format.row_limit, "Use only the first N rows", 1);
  job.add_choice("--missing", read_options.missing_policy, io::missing_policy_names,
                 "How to handle a row with a missing input");
  job.add_option("--na V,...", &format.missing_markers, "Additional markers for a missing value");
  job.add_option("--not-na V,...", &format.literal_markers,
                 "Markers, such as NA, that are valid levels or group names");
  job.add_option("--encoding NAME", &format.encoding, "The text encoding, by its iconv name (default: UTF-8)");
  job.add_choice("--header", header, header_names, "Whether the first row holds the column names");
  job.add_option("--columns A,B,...", &format.columns, "Column names that replace the file's");
  job.add_option("--skip-lines N", &format.skip_lines, "The number of leading lines to skip");
  job.add_option("--separator C", &format.separator,
                 "The field separator: a character, tab, space or none (default: detected)");
  job.add_option("--decimal C", &format.decimal, "The decimal mark (default: detected)");
  job.add_option("--date-order ymd|dmy|mdy|clock", &date_order,
                 "The field order of dates such as 01/02/03 (default: detected)");
}

void DataOptions::add_labels_option(Job& job) {
  job.add_option("--labels FILE", &read_options.labels_path, "A separate file that holds the targets");
}

void DataOptions::add_feature_options(Job& job) {
  job.add_option("--features A,B", &selection.features,
                 "The input columns, by name or by number from 1 (default: all others)");
  job.add_option("--ignore A,B", &selection.ignored, "Columns to exclude");
  job.add_option("--categorical A,B", &selection.categorical,
                 "Numeric or high-cardinality text columns to treat as categorical");
}

void DataOptions::keep_empty_records() {
  // Spreadsheets pad files with empty rows, and omitting those at the end misaligns no output row.
  format.empty_records =
      read_options.missing_policy == io::MissingPolicy::drop ? io::EmptyRecords::keep : io::EmptyRecords::keep_interior;
}

io::Format DataOptions::make_format() const {
  io::Format result = format;
  if (!date_order.empty()) result.date_order = io::date_order_names.parse(date_order);
  if (header != Header::automatic) result.has_header = header == Header::yes;
  // Rows are paired with their labels by index.
  if (!read_options.labels_path.empty()) result.empty_records = io::EmptyRecords::keep_interior;
  return result;
}

MatchedTable DataOptions::open_table(parallel::Context& context, const std::string& path) const {
  const auto phase = context.phases.enter_phase("read");
  MatchedTable input{open_and_log_notes(context, path, make_format()), {}};
  input.schema = io::select_columns(*input.table, selection);
  io::infer_features(context.comm, *input.table, selection, input.schema);
  return input;
}

MatchedTable DataOptions::open_matching_table(parallel::Context& context, const io::Schema& schema,
                                              const std::string& path) const {
  const auto phase = context.phases.enter_phase("read");
  io::Format table_format = make_format();
  table_format.missing_markers.append_range(schema.missing_markers);
  table_format.hints = schema.make_hints();
  MatchedTable input{open_and_log_notes(context, path, table_format), {}};
  input.schema = io::match_columns(*input.table, schema);
  for (const std::string& note : io::adapt_date_orders(*input.table, input.schema))
    context.log.note("{}: {}", path, note);
  if (schema.noise && !input.schema.noise)
    context.log.note("{} has no column {}, so its rows have only the fitted noise", path,
                     quote_text(schema.noise->name));
  return input;
}

io::Dataset DataOptions::read_matching_rows(parallel::Context& context, const io::Schema& schema,
                                            const std::string& path, bool reads_targets) const {
  const MatchedTable input = open_matching_table(context, schema, path);
  io::ReadOptions options = read_options;
  options.reads_targets = reads_targets;
  return io::read_rows(context, *input.table, input.schema, options).data;
}

}  // namespace posterium::cli
