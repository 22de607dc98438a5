#include <fmt/ranges.h>

#include "library/support.hpp"
#include "posterium/io/encoding.hpp"
#include "posterium/io/source.hpp"

namespace posterium::tests {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

/// Formats the column names, the row count, and the first and last cells of column 0, as "a|b, 2 rows: 1 to 3".
std::string describe_table(const std::string& text, const io::Format& format = {}) {
  const auto table = io::open_table(parallel::Communicator::get_self(), write_temp_file("layout.txt", text), format);
  const std::vector<std::string> cells = table->read_texts(parallel::Communicator::get_self(), 0);
  EXPECT_EQ(
      get_comm().sum(std::ssize(io::open_table(get_comm(), table->get_path(), format)->read_texts(get_comm(), 0))),
      std::ssize(cells));
  return fmt::format("{}, {} rows: {} to {}", fmt::join(table->get_column_names(), "|"), cells.size(), cells.at(0),
                     cells.back());
}

void expect_tables(const std::vector<std::pair<std::string, std::string>>& cases, const io::Format& format = {}) {
  for (const auto& [text, expected] : cases) {
    std::string actual;
    const std::string error = capture_error([&] { actual = describe_table(text, format); });
    EXPECT_EQ(actual, expected) << text << error;
  }
}

TEST(Layout, FindsHeadersOfPublishedFormats) {
  expect_tables({
      // NDBC
      {"#YY MM mm WSPD WVHT\n#yr mo mn m/s m\n2023 01 00 5.0 MM\n2024 01 10 MM 1.5\n",
       "YY|MM|mm|WSPD|WVHT, 2 rows: 2023 to 2024"},
      // Met Office
      {"Heathrow (London Airport)\nLocation 507800E 176700N, Lat 51.479 Lon -0.449, 25m amsl\nEstimated data is "
       "marked\n yyyy mm tmax sun\n     degC hours\n 1948 1 8.9 ---\n 1949 2 7.9* 52.5#\n 1950 3 9.0 ---  "
       "Provisional\n 1951 3 9.0 1.0\nSite closed\n",
       "yyyy|mm|tmax|sun, 4 rows: 1948 to 1951"},
      // Berkeley Earth
      {"% Version 2\n%\n%    Monthly   Annual\n% Year, Anomaly, Unc., Anomaly\n \n 1750 -0.9 3.6 NaN\n 1751 -1.6 4.0 "
       "1\n",
       "Year|Anomaly|Unc.|Anomaly, 2 rows: 1750 to 1751"},
      // Campbell TOA5, whose first line has the table's width
      {"\"TOA5\",\"site\",\"CR1000\"\n\"TIMESTAMP\",\"RECORD\",\"AirT\"\n\"TS\",\"RN\",\"Deg C\"\n\"\",\"\",\"Avg\"\n"
       "\"2020-01-01 00:00:00\",0,\"NAN\"\n\"2020-01-02 00:00:00\",1,2.5\n",
       "TIMESTAMP|RECORD|AirT, 2 rows: 2020-01-01 00:00:00 to 2020-01-02 00:00:00"},
      // ERDDAP
      {"station,time,lat,salinity\n,UTC,degrees_north,1\nA,2020-01-01T00:00:00Z,3.5,NaN\nB,2020-01-02T00:00:00Z,3.5,"
       "35\n",
       "station|time|lat|salinity, 2 rows: A to B"},
      // USGS RDB
      {"# Data\n#\nagency\tsite\tdate\tflow\n5s\t15s\t20d\t14n\nUSGS\t0123\t2020-01-01\t5\nUSGS\t0123\t2020-01-02\t6\n",
       "agency|site|date|flow, 2 rows: USGS to USGS"},
      // GSLIB and Geo-EAS
      {"Samples\n3\nEasting in m\nNorthing    feet   F7.1\nGrade\n 1 2 3\n 4 5 6\n",
       "Easting in m|Northing|Grade, 2 rows: 1 to 4"},
      {"Realizations of porosity\n1 2 1 1\nvalue\n0.5\n0.7\n", "value, 2 rows: 0.5 to 0.7"},
      // NumPy and R
      {"# lat, lon, value\n1 2 3\n4 5 6\n", "lat|lon|value, 2 rows: 1 to 4"},
      {"# t [s] x [m]\n1 2\n4 5\n", "t [s]|x [m], 2 rows: 1 to 4"},
      {"# run 7\n# a,b\n1,2\n4,5\n", "a|b, 2 rows: 1 to 4"},
      {"\"a\" \"b\"\n\"r1\" 2 \"u v\"\n\"r2\" 5 \"w\"\n", "|a|b, 2 rows: r1 to r2"},
      {"a b\n1 2 3\n2 5 6\n3 1 1\n", "|a|b, 3 rows: 1 to 3"},
      // Printed tables and exports
      {"Wind speed   Air temp\n----------   --------\n 1.5  2\n 2.5  3\n", "Wind speed|Air temp, 2 rows: 1.5 to 2.5"},
      {"Station,Heathrow\nHeight,25\ndate,rain\n2020-01-01,1\n2020-01-02,2\n2020-01-03,2\n",
       "date|rain, 3 rows: 2020-01-01 to 2020-01-03"},
      {"lat,lon,elevation\n52.5,13.4,38\n\ntime,rain\n2020-01-01,1\n2020-01-02,2\n",
       "time|rain, 2 rows: 2020-01-01 to 2020-01-02"},
      {"a b\n1 2\na b\n3 4\n", "a|b, 2 rows: 1 to 3"},
      {"a b\n1 2 Provisional\n3 4 Provisional\n5 6\n", "a|b, 3 rows: 1 to 5"},
      {"a b\n1,5 2,5\n3,5 4,5\n", "a|b, 2 rows: 1,5 to 3,5"},
  });
}

TEST(Layout, DistinguishesNumericNamesFromFirstRows) {
  const std::string spectra = "0.9,0.1,0.8,a\n1.6,0.2,0.5,b\n0.4,0.5,0.7,a\n1.7,0.9,0.1,b\n0.8,0.4,0.7,a\n";
  expect_tables({
      {"400,410,420,variety\n" + spectra, "400|410|420|variety, 5 rows: 0.9 to 0.8"},
      {"0.5,0.3,0.6,rare\n" + spectra, "x1|x2|x3|x4, 6 rows: 0.5 to 0.8"},
      {"land,2000,2001,2002\na,5,9000,7\nb,8000,1,9\nc,3,4,9000\nd,1,1,1\n", "land|2000|2001|2002, 4 rows: a to d"},
      {"0.1D+01 0.2D-01\n0.3D+01 0.4D-01\n", "x1|x2, 2 rows: 0.1D+01 to 0.3D+01"},
      {"id,2019,2020\n1,5,6\n2,7,8\n", "id|2019|2020, 2 rows: 1 to 2"},
      {"2001 1 10.1 ---\n2001 2 10.2 3\n2002 3 9.7 4\n", "x1|x2|x3|x4, 3 rows: 2001 to 2002"},
      {"2001 1 10.1 M\n2001 2 10.2 3\n2002 3 9.7 4\n", "x1|x2|x3|x4, 3 rows: 2001 to 2002"},
      {"2001 1 10.1 broken\n2001 2 10.2 3\n2002 3 9.7 4\n", "x1|x2|x3|x4, 3 rows: 2001 to 2002"},
      {"A,NA\nB,1\nC,2\n", "x1|x2, 3 rows: A to C"},
      {"site,Na\nB,1\nC,2\n", "site|Na, 2 rows: B to C"},
  });
}

TEST(Layout, DoesNotSplitSingleColumnFiles) {
  expect_tables({
      {"date\n2015-01-01\n2015-02-01\n", "date, 2 rows: 2015-01-01 to 2015-02-01"},
      {"date\n2015-01-01 06:00\n2015-02-01 06:00\n", "date, 2 rows: 2015-01-01 06:00 to 2015-02-01 06:00"},
      {"2015-01-01 06:00\n2015-02-01 06:00\n", "x1, 2 rows: 2015-01-01 06:00 to 2015-02-01 06:00"},
      {"date time\n2015-01-01 06:00\n2015-02-01 06:00\n", "date|time, 2 rows: 2015-01-01 to 2015-02-01"},
      {"city\nNew York\nSan Jose\n", "city, 2 rows: New York to San Jose"},
      {"cat\ndog\ncat\n", "x1, 3 rows: cat to cat"},
      {"2001 10\n2002 11\n", "x1|x2, 2 rows: 2001 to 2002"},
  });
}

TEST(Layout, CountsEveryRowOfAQuery) {
  io::Format format;
  format.empty_records = io::EmptyRecords::keep;
  expect_tables(
      {
          {"x,z\n,\n1,1\n\n3,3\n,\n\n", "x|z, 4 rows:  to "},
          {"x\n1\n\n\"\"\n3\n\n", "x, 4 rows: 1 to 3"},
          {"x\n#N/A\n# remark\n3\n", "x, 2 rows: #N/A to 3"},
          {"name,x\n# 1 well,1\n# remark, in prose\n%B,2\nC,3\n", "name|x, 3 rows: # 1 well to C"},
          {"x,z\n1,1\n# 2,2\n3,3\n", "x|z, 2 rows: 1 to 3"},
      },
      format);
}

TEST(Encoding, ValidatesUtf8) {
  const std::string padding(255, 'a');
  EXPECT_EQ(io::find_invalid_utf8(padding + "é€\U0001F600" + padding), std::string_view::npos);
  for (const char* invalid : {"\xFC", "\x80", "\xC3", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82z"})
    EXPECT_EQ(io::find_invalid_utf8(padding + "é" + invalid), 257U);

  std::string text = "site,x\n";
  for (int i = 0; i < 300'000; ++i) text += "a,1\n";
  const std::string path = write_temp_file("late.csv", text + "\xFC,2\n");
  EXPECT_THAT(capture_error([&] { io::open_table(get_comm(), path)->read_columns(get_comm(), {{"x", 1}}); }),
              AllOf(HasSubstr("line 300002"), HasSubstr("--encoding")));
}

TEST(Encoding, ConvertsCharactersThatSpanChunks) {
  std::string shift_jis = "a";
  std::string expected = "a";
  for (int i = 0; i < 600'000; ++i) {
    shift_jis += "\x82\xA0";
    expected += "\u3042";
  }
  EXPECT_TRUE(io::FileBytes::load(get_comm(), write_temp_file("sjis.txt", shift_jis), 1000, "shift_jis").view() ==
              expected);
  const std::string path = write_temp_file("cut.txt", "a\n\x82");
  EXPECT_THAT(capture_error([&] { io::FileBytes::load(get_comm(), path, 1000, "shift_jis"); }), HasSubstr("line 2"));
}

TEST(Levels, MatchByNumericValueUnlessVerbatim) {
  io::Column column{"version", 0, io::ColumnKind::category, io::DateOrder::ymd, {"3.1", "7", "M\uFFFDller"}};
  const auto get_indices = [&] {
    return Vector{column.find_level("3.10"), column.find_level("7.0"), column.find_level("007"),
                  column.find_level("Müller")};
  };
  EXPECT_THAT(get_indices(), ElementsAre(0, 1, -1, 2));
  column.has_verbatim_levels = true;
  EXPECT_THAT(get_indices(), ElementsAre(-1, 1, -1, -1));
}

TEST(Identifiers, DistinctTextsHaveDistinctKeys) {
  std::set<double> keys;
  for (const char* text : {"7", "007", "7.0", "+7", "0", "-0", "3.1", "3.10", "1e3", "1000", "inf", "9007199254740992",
                           "9007199254740993"})
    EXPECT_TRUE(keys.insert(io::compute_identifier_key(text)).second) << text;
  EXPECT_EQ(io::compute_identifier_key("3.1"), 3.1);
}

}  // namespace
}  // namespace posterium::tests
