#include "posterium/io/schema.hpp"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <map>

#include "posterium/core/text.hpp"

namespace posterium::io {
namespace {

/// The columns of `table` that have `name`, by the strictest comparison that matches any.
std::vector<Index> find_named_columns(const Table& table, std::string_view name) {
  const std::vector<std::string>& names = table.get_column_names();
  auto matches = list_indices_where(table.get_column_count(), [&](Index j) { return names[j] == name; });
  if (!matches.empty()) return matches;
  const std::string normalized = normalize_name(name);
  return list_indices_where(table.get_column_count(), [&](Index j) {
    const std::string candidate = normalize_name(names[j]);
    return candidate == normalized || mask_non_ascii(candidate) == normalized;
  });
}

void match_by_name(const Table& table, Schema& schema) {
  // A duplicate name is unambiguous only in the layout of the training file.
  const auto match_column = [&](Column& column, bool is_required) {
    const std::vector<Index> matches = find_named_columns(table, column.name);
    const bool has_training_position =
        table.get_column_count() == schema.column_count && std::ranges::contains(matches, column.position);
    if (!has_training_position) column.position = matches.size() == 1 ? matches[0] : -1;
    if (column.position < 0 && matches.size() > 1 && is_required) {
      throw_input_error("{}: columns {} and {} are both named {}; rename one, or name all columns with --columns",
                        table.get_path(), matches[0] + 1, matches[1] + 1, quote_text(column.name));
    }
    return column.position >= 0;
  };
  for (Column& feature : schema.features) {
    if (!match_column(feature, true)) {
      throw_input_error("{} has no column {}, which the model needs; it has {}; rename them, or give --columns",
                        table.get_path(), quote_text(feature.name), format_name_list(table.get_column_names()));
    }
  }
  for (Column& target : schema.targets) match_column(target, false);
  if (schema.noise && !match_column(*schema.noise, true)) schema.noise.reset();
}

/// Two used columns with one name could not be told apart in a query or in the output.
void require_distinct_names(const Schema& schema) {
  std::map<std::string_view, Index> positions;
  for (const std::vector<Column>* columns : {&schema.features, &schema.targets}) {
    for (const Column& column : *columns) {
      const auto [other, is_new] = positions.emplace(column.name, column.position);
      if (is_new) continue;
      throw_input_error(
          "columns {0} and {1} are both named {2}; leave one out, as with --ignore {1}, or rename all with --columns",
          other->second + 1, column.position + 1, quote_text(column.name));
    }
  }
}

/// `table` must have the columns of the training file, or only the features, optionally followed by the targets.
void match_by_position(const Table& table, Schema& schema) {
  Index next_position = table.has_index_column() ? 1 : 0;
  if (table.get_column_count() == schema.column_count && next_position == 0) return;
  const Index feature_count = std::ssize(schema.features);
  const Index column_count = table.get_column_count() - next_position;
  if (column_count != feature_count && column_count != feature_count + std::ssize(schema.targets)) {
    throw_input_error("{} has {} columns, and the model needs {} ({}); name them with --columns", table.get_path(),
                      column_count, feature_count, format_name_list(list_column_names(schema.features)));
  }
  for (Column& feature : schema.features) feature.position = next_position++;
  for (Column& target : schema.targets) target.position = column_count > feature_count ? next_position++ : -1;
  schema.noise.reset();
}

}  // namespace

Schema Schema::make_default(Index feature_count, Index target_count) {
  Schema schema;
  schema.column_count = feature_count + target_count;
  for (Index j = 0; j < schema.column_count; ++j) {
    (j < feature_count ? schema.features : schema.targets).push_back({fmt::format("x{}", j + 1), j});
  }
  return schema;
}

std::vector<std::string> list_column_names(const std::vector<Column>& columns) {
  std::vector<std::string> names;
  std::ranges::transform(columns, std::back_inserter(names), &Column::name);
  return names;
}

std::vector<std::string> Schema::list_input_names() const {
  std::vector<std::string> names;
  for (const Column& column : features) {
    if (column.kind != ColumnKind::category) names.push_back(column.name);
    for (const std::string& level : column.levels) names.push_back(column.name + '=' + level);
  }
  return names;
}

TrainingHints Schema::make_hints() const {
  TrainingHints hints{dialect, std::ssize(features), {}, {}, {}};
  if (has_names) hints.input_names = list_column_names(features);
  for (const std::vector<Column>* columns : {&features, &targets}) {
    for (const Column& column : *columns) {
      if (column.kind == ColumnKind::number) hints.numeric_names.push_back(column.name);
      hints.levels.append_range(column.levels);
    }
  }
  if (noise) hints.numeric_names.push_back(noise->name);
  return hints;
}

Json Schema::get_summary() const {
  Json json;
  if (image_shape.empty())
    json["features"] = list_column_names(features);
  else
    json["image_shape"] = image_shape;
  json["targets"] = list_column_names(targets);
  if (is_classification()) json["classes"] = get_classes();
  return json;
}

void to_json(Json& json, const Schema& schema) {
  const auto serialize_column = [](const Column& column) {
    Json entry{{"name", column.name}, {"position", column.position}};
    if (column.kind != ColumnKind::number) entry["kind"] = column_kind_names[column.kind];
    if (column.kind == ColumnKind::date) entry["date_order"] = date_order_names[column.date_order];
    if (column.kind == ColumnKind::category) entry["levels"] = column.levels;
    if (column.has_verbatim_levels) entry["has_verbatim_levels"] = true;
    if (!column.is_date_order_known) entry["is_date_order_known"] = false;
    return entry;
  };
  json = {{"width", schema.column_count}, {"has_names", schema.has_names}, {"missing_markers", schema.missing_markers}};
  for (const Column& column : schema.features) json["features"].push_back(serialize_column(column));
  for (const Column& column : schema.targets) json["targets"].push_back(serialize_column(column));
  if (!schema.image_shape.empty()) json["image_shape"] = schema.image_shape;
  if (schema.noise) json[schema.is_noise_std ? "noise_std" : "noise"] = serialize_column(*schema.noise);
  const LearnedDialect& dialect = schema.dialect;
  if (dialect.separator != 0) json["separator"] = std::string(1, dialect.separator);
  if (dialect.decimal != 0) json["decimal"] = std::string(1, dialect.decimal);
  if (dialect.has_digit_grouping) json["has_digit_grouping"] = true;
}

void from_json(const Json& json, Schema& schema) {
  const auto parse_column = [](const Json& entry) {
    return Column{entry.at("name"),
                  entry.at("position"),
                  column_kind_names.parse(entry.value("kind", "number")),
                  date_order_names.parse(entry.value("date_order", "ymd")),
                  entry.value("levels", std::vector<std::string>()),
                  entry.value("has_verbatim_levels", false),
                  entry.value("is_date_order_known", true)};
  };
  schema.image_shape = json.value("image_shape", std::vector<Index>());
  schema.column_count = json.at("width");
  schema.has_names = json.at("has_names");
  json.at("missing_markers").get_to(schema.missing_markers);
  for (const Json& entry : json.at("features")) schema.features.push_back(parse_column(entry));
  for (const Json& entry : json.at("targets")) schema.targets.push_back(parse_column(entry));
  schema.is_noise_std = json.contains("noise_std");
  if (const char* key = schema.is_noise_std ? "noise_std" : "noise"; json.contains(key))
    schema.noise = parse_column(json[key]);
  schema.dialect = {json.value("separator", "")[0], json.value("decimal", "")[0],
                    json.value("has_digit_grouping", false)};
}

Index find_column(const Table& table, const std::string& name, std::string_view option) {
  const std::vector<Index> matches = find_named_columns(table, trim_whitespace(name));
  if (matches.size() > 1) {
    throw_input_error("{0}: columns {1} and {2} of {3} are both named {4}; select one by its number, as in {0} {1}",
                      option, matches[0] + 1, matches[1] + 1, table.get_path(), quote_text(name));
  }
  const std::optional<Index> position =
      matches.empty() ? find_name_or_number(table.get_column_names(), trim_whitespace(name)) : matches[0];
  if (!position) {
    throw_input_error("{}: {} has no column {}; it has {}", option, table.get_path(), quote_text(name),
                      format_name_list(table.get_column_names()));
  }
  return *position;
}

Schema select_columns(const Table& table, const ColumnSelection& selection) {
  std::vector<std::string_view> assigning_options(table.get_column_count());
  const auto assign_column = [&](Index position, std::string_view option) {
    Column column{table.get_column_names()[position], position};
    if (!assigning_options[position].empty())
      throw_input_error("column {} is named by {} and again by {}", quote_text(column.name),
                        assigning_options[position], option);
    assigning_options[position] = option;
    return column;
  };
  const auto assign_columns = [&](const std::vector<std::string>& names, std::string_view option) {
    std::vector<Column> columns;
    columns.reserve(names.size());
    for (const std::string& name : names) columns.push_back(assign_column(find_column(table, name, option), option));
    return columns;
  };

  Schema schema;
  schema.column_count = table.get_column_count();
  schema.has_names = table.has_names();
  schema.targets = assign_columns(selection.targets, "--target");
  schema.features = assign_columns(selection.features, "--features");
  schema.dialect = table.get_dialect();
  schema.is_noise_std = selection.is_noise_std;
  if (!selection.noise.empty())
    schema.noise =
        assign_columns({selection.noise}, selection.is_noise_std ? "--noise-std-column" : "--noise-column")[0];
  assign_columns(selection.ignored, "--ignore");
  const Index group_position =
      selection.group.empty() ? -1 : find_column(table, selection.group, selection.group_option);

  auto unassigned = list_indices_where(table.get_column_count(), [&](Index j) {
    return assigning_options[j].empty() && j != group_position && (j > 0 || !table.has_index_column());
  });
  if (selection.has_targets && schema.targets.empty()) {
    if (unassigned.empty())
      throw_input_error("no column of {} is left to be the target; name one with --target", table.get_path());
    schema.targets.push_back(assign_column(unassigned.back(), "--target"));
    unassigned.pop_back();
  }
  if (selection.features.empty()) {
    for (const Index j : unassigned) schema.features.push_back(assign_column(j, "--features"));
  }
  if (schema.features.empty()) {
    throw_input_error("{} has no columns to use as inputs; it has {}; if that is wrong, see --separator",
                      table.get_path(), format_name_list(table.get_column_names()));
  }
  const std::vector<Index> shape = table.get_row_shape();
  if (shape.size() > 1 && shape.size() <= 3 && selection.features.empty() &&
      std::ssize(schema.features) == table.get_column_count())
    schema.image_shape = {shape[0], shape[1], shape.size() == 3 ? shape[2] : 1};
  if (schema.has_names) require_distinct_names(schema);
  return schema;
}

Schema match_columns(const Table& table, Schema schema) {
  if (const std::vector<Index> shape = table.get_row_shape(); shape.size() > 1 && !schema.image_shape.empty()) {
    if (shape[0] != schema.image_shape[0] || shape[1] != schema.image_shape[1] ||
        table.get_column_count() != schema.column_count)
      throw_input_error("{} holds images of {}, and the model needs {}", table.get_path(), fmt::join(shape, " x "),
                        fmt::join(schema.image_shape, " x "));
  }
  for (Column& column : schema.features) {
    if (column.date_order != DateOrder::clock)
      column.date_order = table.get_format().date_order.value_or(column.date_order);
  }
  const auto is_present = [&](const Column& column) { return !find_named_columns(table, column.name).empty(); };
  if (table.has_names() && (schema.has_names || std::ranges::all_of(schema.features, is_present))) {
    match_by_name(table, schema);
  } else {
    match_by_position(table, schema);
  }
  return schema;
}

}  // namespace posterium::io
