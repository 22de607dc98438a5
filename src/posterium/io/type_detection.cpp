#include "posterium/io/type_detection.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "posterium/core/random.hpp"
#include "posterium/io/records.hpp"

namespace posterium::io {
namespace {

/// The level limits of a detected category, and of a target or a column in --categorical.
constexpr Index max_detected_level_count = 32;
constexpr Index max_explicit_level_count = 1000;

/// The spellings of the default missing-value markers that are also words, names or codes.
constexpr std::array<std::string_view, 8> word_markers{"NA", "Na", "na", "None", "none", "NONE", "Nan", "Null"};

enum class LetterCase { upper, lower, capitalized, other };

LetterCase get_letter_case(std::string_view text) {
  const auto is_upper = [](unsigned char c) { return std::isupper(c) != 0; };
  const auto is_lower = [](unsigned char c) { return std::islower(c) != 0; };
  if (std::ranges::none_of(text, is_upper))
    return std::ranges::any_of(text, is_lower) ? LetterCase::lower : LetterCase::other;
  if (std::ranges::none_of(text, is_lower)) return LetterCase::upper;
  return is_upper(text[0]) ? LetterCase::capitalized : LetterCase::other;
}

/// Whether a column with these other `levels` shows that `marker` is one of them.
bool resembles_levels(std::string_view marker, const std::vector<std::string>& levels) {
  const auto is_number_or_yes_no = [](const std::string& level) {
    return is_numeric_field(level) || is_equal_ignoring_case(level, "yes") || is_equal_ignoring_case(level, "no");
  };
  if (std::ranges::all_of(levels, is_number_or_yes_no)) return false;
  // No program writes "none" or "NONE" for a missing value.
  if (marker == "none" || marker == "NONE") return true;
  const auto is_similar = [&](const std::string& level) {
    const bool is_code = level.size() >= 2 && level.size() <= 5;
    return get_letter_case(level) == get_letter_case(marker) && (marker.size() > 2 || is_code);
  };
  const Index similar_count = std::ranges::count_if(levels, is_similar);
  return marker.size() == 2 ? 4 * similar_count >= 3 * std::ssize(levels) : similar_count > 0;
}

bool is_marker_a_level(const Table& table, Index column, std::string_view marker,
                       const std::vector<std::string>& levels) {
  const Format& format = table.get_format();
  if (marker.empty() || std::ranges::contains(format.missing_markers, marker)) return false;
  if (std::ranges::contains(format.literal_markers, marker)) return true;
  return std::ranges::contains(word_markers, marker) && resembles_levels(marker, levels) &&
         !table.is_used_as_missing(marker, column);
}

/// Sets the levels of `column`, sorted as numbers where they are numbers. If there are more than
/// `max_explicit_level_count`, the list is incomplete but still exceeds that limit. Collective.
void find_levels(const parallel::Communicator& comm, Table& table, Column& column) {
  std::set<std::string> distinct_texts;
  for (const std::string& text : table.read_texts(comm, column.position)) {
    // The factor 2 allows for the missing-value markers, which are removed below.
    if (std::ssize(distinct_texts) <= 2 * max_explicit_level_count) distinct_texts.insert(to_level_name(text));
  }
  std::vector<char> send_buffer;
  for (const std::string& level : distinct_texts)
    send_buffer.insert(send_buffer.end(), level.c_str(), level.c_str() + std::strlen(level.c_str()) + 1);
  const std::vector<char> receive_buffer = comm.all_gather(send_buffer);
  distinct_texts.clear();
  for (std::size_t offset = 0; offset < receive_buffer.size(); offset += std::strlen(&receive_buffer[offset]) + 1)
    distinct_texts.emplace(&receive_buffer[offset]);
  std::vector<std::string> ordinary_levels;
  for (const std::string& text : distinct_texts) {
    if (!table.is_missing(text)) ordinary_levels.push_back(text);
  }
  std::erase_if(distinct_texts, [&](const std::string& text) {
    return table.is_missing(text) && !is_marker_a_level(table, column.position, text, ordinary_levels);
  });
  column.kind = ColumnKind::category;
  column.has_verbatim_levels = true;
  column.levels.assign(distinct_texts.begin(), distinct_texts.end());
  std::ranges::stable_sort(column.levels, {}, [](const std::string& level) {
    const double number = parse_number(level).value_or(NAN);
    return std::isnan(number) ? INFINITY : number;
  });
}

/// For each date order, the count of texts that parse and a digest of the parsed values.
class DateOrderEvidence {
 public:
  DateOrderEvidence(const parallel::Communicator& comm, const std::vector<std::string>& texts) {
    for (std::size_t order = 0; order < counts_.size(); ++order) {
      for (const std::string& text : texts) {
        const std::optional<double> days = parse_date(text, static_cast<DateOrder>(order));
        counts_[order] += days ? 1 : 0;
        digests_[order] += mix_bits(std::bit_cast<std::uint64_t>(days.value_or(0)) + hash_text(text));
      }
      counts_[order] = comm.sum(counts_[order]);
      digests_[order] = comm.sum(digests_[order]);
    }
  }

  Index count_dates(DateOrder order) const { return counts_[std::to_underlying(order)]; }
  DateOrder get_best_order() const {
    return static_cast<DateOrder>(std::ranges::max_element(counts_) - counts_.begin());
  }
  bool is_order_irrelevant() const { return digests_[0] == digests_[1] && digests_[1] == digests_[2]; }

  /// Rejects a tie between orders that read the dates differently.
  void require_unique_order(const Table& table, const Column& column) const {
    const std::size_t best_order = std::to_underlying(get_best_order());
    for (std::size_t other = best_order + 1; other < counts_.size(); ++other) {
      if (counts_[other] != counts_[best_order] || digests_[other] == digests_[best_order]) continue;
      throw_input_error("{0}, column {1}: its dates are ambiguous; give --date-order {2} or --date-order {3}",
                        table.get_path(), quote_text(column.name), date_order_names.names[best_order],
                        date_order_names.names[other]);
    }
  }

 private:
  std::array<Index, 4> counts_{};
  std::array<std::uint64_t, 4> digests_{};
};

void find_date_order(const parallel::Communicator& comm, Table& table, Column& column) {
  const DateOrderEvidence evidence(comm, table.read_texts(comm, column.position));
  column.kind = ColumnKind::date;
  column.date_order = evidence.get_best_order();
  // The option is for dates, and does not apply to a column of times.
  if (const auto requested_order = table.get_format().date_order;
      requested_order && column.date_order != DateOrder::clock) {
    column.date_order = *requested_order;
    return;
  }
  evidence.require_unique_order(table, column);
  column.is_date_order_known = column.date_order == DateOrder::clock || !evidence.is_order_irrelevant();
}

std::string get_first_present_text(const Table& table, Index column) {
  const std::vector<std::string> texts = table.sample_texts(column);
  const auto first_text = std::ranges::find_if(
      texts, [&](const std::string& text) { return !table.is_missing(text) && !is_numeric_field(text); });
  return first_text == texts.end() ? "" : *first_text;
}

/// Returns the minimum (`sign` = 1) or maximum (`sign` = −1) of `values` if it is an integer that occurs at least three
/// times and is far from the next two distinct values. Collective.
std::optional<double> find_sentinel(const parallel::Communicator& comm, std::span<const double> values, double sign) {
  const auto find_min_above = [&](double lower_bound) {
    double local_min = INFINITY;
    for (const double value : values)
      local_min = sign * value > lower_bound ? std::min(local_min, sign * value) : local_min;
    return comm.min(local_min);
  };
  const double extreme = find_min_above(-INFINITY);
  if (std::abs(extreme) < 9 || std::abs(extreme - std::round(extreme)) > 0.011) return std::nullopt;
  const double second = find_min_above(extreme);
  const double third = find_min_above(second);
  const auto count = comm.sum<Index>(std::ranges::count(values, sign * extreme));
  const bool is_far = second - extreme > 0.5 * std::abs(extreme) && second - extreme > 5 * (third - second);
  return count >= 3 && is_far ? std::optional(sign * extreme) : std::nullopt;
}

/// Returns `text` in lower case, without spaces, underscores or a trailing period.
std::string to_canonical_spelling(std::string_view text) {
  std::string level = normalize_level(text);
  if (level.ends_with('.')) level.pop_back();
  std::erase_if(level, [](char c) { return c == ' ' || c == '_'; });
  return to_lower_case(level);
}

}  // namespace

void infer_features(const parallel::Communicator& comm, Table& table, const ColumnSelection& selection,
                    Schema& schema) {
  const std::vector<ContentType> content_types = table.detect_content_types();
  std::set<Index> categorical_positions;
  for (const std::string& name : selection.categorical)
    categorical_positions.insert(find_column(table, name, "--categorical"));
  for (Column& column : schema.features) {
    const bool is_explicit = categorical_positions.contains(column.position);
    if (is_explicit || content_types[column.position] == ContentType::strings) {
      find_levels(comm, table, column);
      const Index max_count = is_explicit ? max_explicit_level_count : max_detected_level_count;
      if (std::ssize(column.levels) <= max_count) continue;
      throw_input_error(
          "{}, column {}: it holds more than {} different texts, such as {}; {}{}", table.get_path(),
          quote_text(column.name), max_count, quote_text(column.levels[0]),
          selection.features.empty() ? "give --ignore " + quote_text(column.name) : "remove it from --features",
          std::ssize(column.levels) > max_explicit_level_count ? ""
                                                               : ", or give --categorical " + quote_text(column.name));
    }
    if (content_types[column.position] == ContentType::dates) find_date_order(comm, table, column);
  }
}

std::vector<std::string> adapt_date_orders(const Table& table, Schema& schema) {
  std::vector<std::string> notes;
  for (Column& column : schema.features) {
    if (column.kind != ColumnKind::date || column.date_order == DateOrder::clock || table.get_format().date_order)
      continue;
    const DateOrderEvidence evidence(parallel::Communicator::get_self(), table.sample_texts(column.position));
    const DateOrder best_order = evidence.get_best_order();
    const bool fits_training_order = evidence.count_dates(column.date_order) == evidence.count_dates(best_order);
    if (fits_training_order && column.is_date_order_known) continue;
    // If no order reads every date, the first that the training order cannot read is reported with its line.
    const auto is_readable = [&](const std::string& text) {
      return parse_date(text, best_order) || !parse_date(text, column.date_order);
    };
    if (best_order == DateOrder::clock || !std::ranges::all_of(table.sample_texts(column.position), is_readable))
      continue;
    evidence.require_unique_order(table, column);
    if (!fits_training_order)
      notes.push_back(
          fmt::format("the dates of {} are in the order {}", quote_text(column.name), date_order_names[best_order]));
    column.date_order = best_order;
  }
  return notes;
}

Column make_group_column(const Table& table, const std::string& name) {
  const Index position = find_column(table, name, "the group");
  Column column{table.get_column_names()[position], position, ColumnKind::identifier};
  column.levels = table.get_format().literal_markers;
  if (table.detect_content_types()[position] != ContentType::strings) return column;
  for (const std::string_view marker : word_markers) {
    if (!table.is_used_as_missing(marker, position)) column.levels.emplace_back(marker);
  }
  return column;
}

void require_numeric_targets(const Table& table, const std::vector<Column>& targets, bool is_default) {
  for (const Column& target : targets) {
    const ContentType content_type = table.detect_content_types()[target.position];
    if (content_type != ContentType::strings && content_type != ContentType::dates) continue;
    throw_input_error("{}: {}, but it holds {} such as {}; select a numeric column with --target{}", table.get_path(),
                      is_default ? fmt::format("the last column, {}, is the default target", quote_text(target.name))
                                 : fmt::format("the target is {}", quote_text(target.name)),
                      content_type == ContentType::strings ? "text" : "dates",
                      quote_text(get_first_present_text(table, target.position)),
                      content_type == ContentType::strings ? ", or classify it with fit nngp or fit bnn" : "");
  }
}

void infer_classes(const parallel::Communicator& comm, Table& table, Task task, bool is_label_file,
                   std::vector<Column>& targets) {
  if (task == Task::classify && targets.size() != 1)
    throw_input_error("--classify takes one target, not {}", targets.size());
  if (task == Task::regress || targets.size() != 1) return;
  Column& target = targets[0];
  const ContentType content_type = table.detect_content_types()[target.position];
  const bool is_categorical = content_type == ContentType::strings || content_type == ContentType::booleans ||
                              (is_label_file && content_type == ContentType::integers);
  if (task == Task::automatic && !is_categorical) return;
  find_levels(comm, table, target);
  if (std::ssize(target.levels) > max_explicit_level_count)
    throw_input_error(
        "{}: the target {} has more than {} classes; {}", table.get_path(), quote_text(target.name),
        max_explicit_level_count,
        content_type == ContentType::strings ? "select another with --target" : "if it is continuous, give --regress");
  if (target.levels.size() < 2)
    throw_input_error("{}: the target {} has fewer than two classes; select another with --target", table.get_path(),
                      quote_text(target.name));
}

std::vector<std::string> find_missing_codes(const parallel::Communicator& comm, const Schema& schema, View x, View y) {
  std::vector<std::string> names = schema.list_input_names();
  names.append_range(list_column_names(schema.targets));
  std::vector<std::string> notes;
  constexpr Index max_column_count = 500;
  constexpr Index max_sample_row_count = 200'000;
  if (std::ssize(names) > max_column_count) return notes;
  const Index row_count = std::min(x.rows(), ceil_div(max_sample_row_count, comm.size()));
  const Index column_count = schema.is_classification() ? x.cols() : std::ssize(names);
  for (Index j = 0; j < column_count; ++j) {
    for (const double sign : {1, -1}) {
      if (const auto sentinel =
              find_sentinel(comm, (j < x.cols() ? x.col(j) : y.col(j - x.cols())).first(row_count), sign))
        notes.push_back(fmt::format("{0}: {1} repeats, far from the rest; if it means missing, give --na {1}",
                                    quote_text(names[j]), *sentinel));
    }
  }
  return notes;
}

std::vector<std::string> describe_marker_levels(const Table& table, const Schema& schema) {
  std::vector<std::string> notes;
  const Format& format = table.get_format();
  for (const std::vector<Column>* columns : {&schema.features, &schema.targets}) {
    for (const Column& column : *columns) {
      if (column.kind != ColumnKind::category) continue;
      const auto texts = column.position < 0 ? std::vector<std::string>() : table.sample_texts(column.position);
      for (const std::string_view marker : word_markers) {
        if (std::ranges::contains(format.missing_markers, marker) ||
            std::ranges::contains(format.literal_markers, marker))
          continue;
        if (std::ranges::contains(column.levels, marker))
          notes.push_back(fmt::format("{0}: '{1}' is read as a level; if it means missing, give --na {1}",
                                      quote_text(column.name), marker));
        else if (std::ranges::contains(texts, marker))
          notes.push_back(fmt::format("{0}: '{1}' is read as missing; if it is a level, give --not-na {1}",
                                      quote_text(column.name), marker));
      }
    }
  }
  return notes;
}

std::vector<std::string> describe_columns(const Schema& schema) {
  std::vector<std::string> notes;
  for (const std::vector<Column>* columns : {&schema.features, &schema.targets}) {
    for (const Column& column : *columns) {
      if (column.kind == ColumnKind::date)
        notes.push_back(fmt::format("{}: dates or times ({}), in days", quote_text(column.name),
                                    date_order_names[column.date_order]));
      if (column.kind == ColumnKind::category)
        notes.push_back(fmt::format("{}: {} levels ({})", quote_text(column.name), column.levels.size(),
                                    format_name_list(column.levels)));
      std::map<std::string, std::string> spellings;
      for (const std::string& level : column.levels) {
        const auto [other, is_new] = spellings.emplace(to_canonical_spelling(level), level);
        if (!is_new)
          notes.push_back(
              fmt::format("{}: {} and {} count as different levels; if they are the same level, use one spelling",
                          quote_text(column.name), quote_text(other->second), quote_text(level)));
      }
    }
  }
  return notes;
}

}  // namespace posterium::io
