#include "posterium/io/dates.hpp"

#include <chrono>

namespace posterium::io {
namespace {

class Cursor {
 public:
  explicit Cursor(std::string_view text) : remaining_(text) {}

  bool is_at_end() const { return remaining_.empty(); }

  /// Consumes the next character if it is one of `characters`.
  bool consume_any(std::string_view characters) {
    const bool is_match = !is_at_end() && characters.contains(remaining_[0]);
    remaining_.remove_prefix(is_match ? 1 : 0);
    return is_match;
  }

  /// Consumes `word` if it is next, ignoring case.
  bool consume_word(std::string_view word) {
    const bool is_match = is_equal_ignoring_case(remaining_.substr(0, word.size()), word);
    remaining_.remove_prefix(is_match ? word.size() : 0);
    return is_match;
  }

  struct Number {
    int value = 0;
    int digit_count = 0;
  };
  Number consume_number(int max_digit_count) {
    Number result;
    for (; result.digit_count < max_digit_count && !is_at_end() && remaining_[0] >= '0' && remaining_[0] <= '9';
         remaining_.remove_prefix(1))
      result = {10 * result.value + remaining_[0] - '0', result.digit_count + 1};
    return result;
  }

  /// Consumes a full or three-letter month name. Returns 1 to 12, or 0 if there is none.
  int consume_month_name() {
    constexpr std::array<std::string_view, 12> names{"january",   "february", "march",    "april",
                                                     "may",       "june",     "july",     "august",
                                                     "september", "october",  "november", "december"};
    for (int month = 0; month < 12; ++month) {
      if (consume_word(names[month]) || consume_word(names[month].substr(0, 3))) return month + 1;
    }
    return 0;
  }

 private:
  std::string_view remaining_;
};

/// Parses Z, UTC, +01, −0130 or +01:30. Returns the offset from UTC in minutes.
std::optional<int> parse_utc_offset(Cursor& cursor) {
  if (cursor.is_at_end() || cursor.consume_any("Z") || cursor.consume_word("utc") || cursor.consume_word("gmt"))
    return 0;
  const int sign = cursor.consume_any("+") ? 1 : cursor.consume_any("-") ? -1 : 0;
  const auto hours = cursor.consume_number(2);
  cursor.consume_any(":");
  if (sign == 0 || hours.digit_count != 2) return std::nullopt;
  return sign * (60 * hours.value + cursor.consume_number(2).value);
}

/// Parses all remaining text as a time whose components are delimited by `separators`. Returns a fraction of a day.
std::optional<double> parse_time(Cursor cursor, std::string_view separators) {
  auto [hours, hour_digit_count] = cursor.consume_number(2);
  if (hour_digit_count == 0 || !cursor.consume_any(separators)) return std::nullopt;
  const auto minutes = cursor.consume_number(2);
  const auto whole_seconds =
      cursor.consume_any(separators) ? cursor.consume_number(2) : Cursor::Number{0, separators == "." ? 0 : 2};
  double seconds = whole_seconds.value;
  for (double digit_weight = cursor.consume_any(".,") ? 0.1 : 0; digit_weight > 0;) {
    const auto digit = cursor.consume_number(1);
    seconds += digit_weight * digit.value;
    digit_weight *= 0.1 * digit.digit_count;
  }
  cursor.consume_any(" ");
  if (const bool is_afternoon = cursor.consume_word("pm"); is_afternoon || cursor.consume_word("am"))
    hours = hours > 12 ? 99 : hours % 12 + (is_afternoon ? 12 : 0);
  cursor.consume_any(" ");
  const std::optional<int> utc_offset = parse_utc_offset(cursor);
  if (!utc_offset || !cursor.is_at_end() || minutes.digit_count != 2 || whole_seconds.digit_count != 2)
    return std::nullopt;
  if (hours > 24 || minutes.value > 59 || whole_seconds.value > 60) return std::nullopt;
  return (60.0 * (60 * hours + minutes.value - *utc_offset) + seconds) / 86400;
}

struct CalendarDate {
  Cursor::Number year;
  int month = 0;
  Cursor::Number day;
};

std::optional<CalendarDate> parse_calendar_date(Cursor& cursor, DateOrder order) {
  constexpr std::string_view separators = "-/. ";
  if (const int month = cursor.consume_month_name()) {
    cursor.consume_any(separators);
    const auto second = cursor.consume_number(4);
    if (second.digit_count == 4) return CalendarDate{second, month, {1, 1}};
    cursor.consume_any(",");
    return cursor.consume_any(separators) ? std::optional(CalendarDate{cursor.consume_number(4), month, second})
                                          : std::nullopt;
  }
  const auto first = cursor.consume_number(4);
  const int named_month = cursor.consume_any(separators) ? cursor.consume_month_name() : 0;
  const auto second = named_month != 0 ? Cursor::Number{named_month, 2} : cursor.consume_number(2);
  if (first.digit_count == 4 && second.digit_count == 2 && cursor.is_at_end())
    return CalendarDate{first, second.value, {1, 1}};
  if (!cursor.consume_any(named_month != 0 ? separators : "-/.")) return std::nullopt;
  const auto third = cursor.consume_number(4);
  if (first.digit_count == 4 || (order == DateOrder::ymd && named_month == 0))
    return CalendarDate{first, second.value, third};
  if (named_month != 0 || order == DateOrder::dmy) return CalendarDate{third, second.value, first};
  return order == DateOrder::mdy ? std::optional(CalendarDate{third, first.value, second}) : std::nullopt;
}

std::optional<double> count_days(int year, int month, int day) {
  const auto date = std::chrono::year(year) / month / day;
  if (!date.ok()) return std::nullopt;
  return static_cast<double>(std::chrono::sys_days(date).time_since_epoch().count());
}

/// Parses YYYYMMDD, optionally followed by hh or hhmm. The range of years excludes most other integers.
std::optional<double> parse_compact_date(std::string_view text) {
  if (text.size() != 8 && text.size() != 10 && text.size() != 12) return std::nullopt;
  Cursor cursor(text);
  const int year = cursor.consume_number(4).value;
  std::array<int, 4> components{};
  for (int& component : components) component = cursor.consume_number(2).value;
  const auto [month, day, hours, minutes] = components;
  if (!cursor.is_at_end() || year < 1600 || year > 2300 || hours > 24 || minutes > 59) return std::nullopt;
  const std::optional<double> days = count_days(year, month, day);
  return days ? std::optional(*days + (60.0 * hours + minutes) / 1440) : std::nullopt;
}

}  // namespace

std::optional<double> parse_date(std::string_view text, DateOrder order) {
  if (const auto days = parse_compact_date(text)) return days;
  Cursor cursor(text);
  if (const auto time = parse_time(cursor, order == DateOrder::clock ? "." : ":")) return time;
  const std::optional<CalendarDate> components = parse_calendar_date(cursor, order);
  if (!components) return std::nullopt;
  const auto [year, month, day] = *components;
  if ((year.digit_count != 2 && year.digit_count != 4) || day.digit_count > 2 || month > 12) return std::nullopt;
  const int century = year.digit_count == 4 ? 0 : year.value < 69 ? 2000 : 1900;  // As in POSIX.
  const std::optional<double> days = count_days(century + year.value, month, day.value);
  if (!days || cursor.is_at_end()) return days;
  if (!cursor.consume_any("T ")) return std::nullopt;
  const std::optional<double> time = parse_time(cursor, ":.");
  return time ? std::optional(*days + *time) : std::nullopt;
}

}  // namespace posterium::io
