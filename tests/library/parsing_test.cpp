#include <fmt/chrono.h>

#include "library/support.hpp"
#include "posterium/io/dates.hpp"
#include "posterium/io/table.hpp"

namespace posterium::tests {
namespace {

using io::DateOrder;
using io::parse_date;

TEST(Dates, ParseFormattedTimestampsAndRejectInvalidOnes) {
  for (Index trial = 0; trial < 200; ++trial) {
    const auto seconds =
        static_cast<std::time_t>(Random(0, RandomStream::subset).generate_bits(trial)[0] % 3'000'000'000 / 60 * 60);
    for (const auto& [pattern, order] : {std::pair("%FT%TZ", DateOrder::mdy),
                                         {"%Y/%m/%d %H:%M", DateOrder::dmy},
                                         {"%d.%m.%Y %H.%M.%S", DateOrder::dmy},
                                         {"%m/%d/%y %I:%M %p", DateOrder::mdy},
                                         {"%d-%b-%Y %T.000", DateOrder::ymd},
                                         {"%B %d, %Y %R UTC", DateOrder::ymd}}) {
      const std::string text = fmt::format(fmt::runtime(fmt::format("{{:{}}}", pattern)), fmt::gmtime(seconds));
      EXPECT_NEAR(parse_date(text, order).value_or(-1), static_cast<double>(seconds) / 86400, 1e-9) << text;
    }
  }
  EXPECT_EQ(parse_date("18.00.00", DateOrder::clock), 0.75);
  EXPECT_EQ(parse_date("1970-02", DateOrder::dmy), 31);
  for (const char* text : {"2021-02-29", "13/13/2020", "1.5", "may", "12:60", "2020-01-01x", "N1A1"})
    EXPECT_FALSE(parse_date(text, DateOrder::dmy)) << text;
}

TEST(Durations, ParseSlurmFormatsAndUnitSuffixes) {
  for (const auto& [text, seconds] : {std::pair("90s", 90),
                                      {"1.5h", 5400},
                                      {"5", 300},
                                      {"5:30", 330},
                                      {"1:00:01", 3601},
                                      {"1-2", 93600},
                                      {"1-0:3", 86580},
                                      {"2-0:0:7", 172807}})
    EXPECT_EQ(parse_duration(text), seconds) << text;
  for (const char* text : {"", "-5", "1:2:3:4", "s", "1-", "5x"}) EXPECT_FALSE(parse_duration(text)) << text;
}

TEST(TableWindows, CoverEveryRowOnceWithQuotedLineBreaks) {
  constexpr Index row_count = 150'000;
  std::string text = "note,n\n";
  for (Index i = 0; i < row_count; ++i) text += fmt::format("\"{:.<40}\n{}\",{}\n", "a long note", i % 10, i);
  const auto table = io::open_table(get_comm(), write_temp_file("windows.csv", text));
  Index read_count = 0;
  for (table->rewind(); table->advance_window(get_comm());) {
    const Matrix local_rows = table->read_columns(get_comm(), {{"n", 1}});
    const Index first_row = read_count + get_comm().get_global_range(local_rows.rows()).begin;
    if (local_rows.rows() > 0) {
      EXPECT_EQ(compute_max_difference(local_rows,
                                       make_matrix(local_rows.rows(), 1,
                                                   [&](Index i, Index) { return static_cast<double>(first_row + i); })),
                0);
      EXPECT_THAT(table->format_row_location(0), testing::EndsWith(fmt::format("line {}", 2 + 2 * first_row)));
    }
    read_count += get_comm().sum(local_rows.rows());
  }
  EXPECT_EQ(read_count, row_count);
}

TEST(Text, IsTruncatedBetweenUtf8Characters) {
  const std::string prefix(58, 'a');
  EXPECT_EQ(quote_text(prefix + "€€"), "'" + prefix + "...'");
  EXPECT_EQ(find_character_start("a€b", 3), 1U);
  EXPECT_EQ(find_character_start("a€b", 4), 4U);
}

}  // namespace
}  // namespace posterium::tests
