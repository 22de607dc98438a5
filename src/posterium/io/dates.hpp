#pragma once

#include <optional>

#include "posterium/core/text.hpp"

namespace posterium::io {

/// The order of the components of an all-numeric date. `clock` is a time of day written as 18.00.00.
enum class DateOrder { ymd, dmy, mdy, clock };
inline constexpr EnumNames<DateOrder, 4> date_order_names{"date order", {"ymd", "dmy", "mdy", "clock"}};

/// Returns the days since 1970-01-01 UTC; a time without a date is a fraction of a day. `order` is ignored if `text`
/// starts with a four-digit year or contains a month name.
std::optional<double> parse_date(std::string_view text, DateOrder order);

}  // namespace posterium::io
