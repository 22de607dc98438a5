// Small versions of the layouts in which agencies, loggers and statistics packages publish tables.

#include <fmt/ranges.h>

#include "library/support.hpp"
#include "posterium/io/table.hpp"

namespace posterium::tests {
namespace {

using io::ContentType;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::unique_ptr<io::Table> open_text_table(std::string_view text, const io::Format& format = {}) {
  return io::open_table(get_comm(), write_temp_file("public.txt", text), format);
}

/// The column names and the values of the last column, as "a|b: 1 nan", or the error message.
std::string summarize_table(std::string_view text, const io::Format& format = {}) {
  std::string summary;
  const std::string error = capture_error([&] {
    const auto table = open_text_table(text, format);
    const Matrix values = gather_rows(table->read_columns(get_comm(), {{"last", table->get_column_count() - 1}}));
    summary = fmt::format("{}: {}", fmt::join(table->get_column_names(), "|"), fmt::join(values.flat(), " "));
  });
  return summary.empty() ? error : summary;
}

TEST(PublicLayouts, HeadersAreDetected) {
  for (const auto& [text, expected] : std::initializer_list<std::pair<const char*, const char*>>{
           // HadCET
           {"MONTHLY MEAN CENTRAL ENGLAND TEMPERATURE\n\n        JAN   FEB   YEAR\n 1659   3.0   4.0   8.87\n"
            " 1660   0.0   4.0   9.1\n",
            "x1|JAN|FEB|YEAR: 8.87 9.1"},
           // Qualtrics, with a line break in a question
           {"Status,Q1,Q2\nResponse Type,Your age?,\"Rate it,\nfrom 1 to 7\"\n"
            "{ImportId:status},{ImportId:QID1},{ImportId:QID2}\nIP,31,5\nIP,45,7\nIP,22,1\nIP,50,2\n",
            "Status|Q1|Q2: 5 7 1 2"},
           // Scripps
           {"Yr,Mn,Date,CO2,seasonally\n,,,,adjusted\n,,Excel,[ppm],[ppm]\n1958,3,21259,315.7,314.4\n"
            "1958,4,21290,317.4,315.1\n1958,5,21320,317.5,314.7\n",
            "Yr|Mn|Date|CO2|seasonally: 314.4 315.1 314.7"},
           // NOAA GML
           {"# data_fields: site year value\nMLO 1969 322.5\nMLO 1970 324.1\n", "site|year|value: 322.5 324.1"},
           // ERDDAP, with dimensionless quantities
           {"depth,salinity,ph\nm,1e-3,1\n0,31.5,7.9\n5,32.5,8.1\n", "depth|salinity|ph: 7.9 8.1"},
           // GSLIB, with text in the first column
           {"wells\n3\nWell\nX\nPorosity\nW1 10 0.2\nW2 20 0.3\n", "Well|X|Porosity: 0.2 0.3"},
           // Open-Meteo, whose metadata has the table's width
           {"lat,lon,elevation\n52.5,13.4,38\n\ntime,rain,temp\n2020-01-01,0,1\n2020-01-02,0,2\n2020-01-03,0,3\n",
            "time|rain|temp: 1 2 3"},
           // A title with a word for each column
           {"Levels of Erie\nyear month level\n1990 1 3.5\n1991 2 4.5\n", "year|month|level: 3.5 4.5"},
       })
    EXPECT_EQ(summarize_table(text), expected) << text;
}

TEST(PublicLayouts, AmbiguousHeaderIsRejectedWithWorkingOptions) {
  for (const char* text : {"depth temp\nfathoms Reaumur\n1 2\n3 4\n", "depth,temp\nfathoms,Reaumur\n1,2\n3,4\n",
                           "# depth temp\n# fathoms Reaumur\n1 2\n3 4\n"}) {
    EXPECT_THAT(summarize_table(text),
                AllOf(HasSubstr("line 1 or line 2"), HasSubstr("--skip-lines 1"), HasSubstr("--columns 'depth,temp'")));
    io::Format with_skip_lines;
    with_skip_lines.skip_lines = 1;
    EXPECT_EQ(summarize_table(text, with_skip_lines), "fathoms|Reaumur: 2 4");
    io::Format with_columns;
    with_columns.columns = {"depth", "temp"};
    EXPECT_EQ(summarize_table(text, with_columns), "depth|temp: 2 4");
    // The model's input names resolve the ambiguity of a query.
    io::Format query;
    query.hints.input_count = 1;
    query.hints.input_names = {"depth"};
    EXPECT_EQ(summarize_table(text, query), "depth|temp: 2 4");
    query.hints.input_names = {"fathoms"};
    EXPECT_EQ(summarize_table(text, query), "fathoms|Reaumur: 2 4");
  }
}

TEST(PublicLayouts, WrongNameCountIsRejectedWithWorkingOption) {
  // NIST's header has a surplus word, and the second header is not aligned with its columns.
  for (const char* text : {"Data: a b c\n1 2 3\n4 5 6\n7 8 9\n", "b c\n1 2 3\n4 5 6\n7 8 9\n"}) {
    EXPECT_THAT(summarize_table(text), HasSubstr("give --columns with 3 names"));
    io::Format format;
    format.columns = {"a", "b", "c"};
    EXPECT_EQ(summarize_table(text, format), "a|b|c: 3 6 9");
  }
}

TEST(PublicLayouts, StataAndSpssMarkersAreMissingValues) {
  const char* text = "age,children\n20,.\n21,.\n22,.a\n23,..\n24,#NULL!\n25,2\n26,.5\n";
  EXPECT_EQ(summarize_table(text), "age|children: nan nan nan nan nan 2 0.5");
  EXPECT_EQ(open_text_table(text)->detect_content_types()[1], ContentType::numbers);
}

TEST(PublicLayouts, FrequentMissingTokensDoNotMakeACategory) {
  const char* text = "#hh WVHT\n#hr m\n00 MM\n01 MM\n02 1.5\n03 MM\n";
  EXPECT_EQ(open_text_table(text)->detect_content_types()[1], ContentType::numbers);
  EXPECT_THAT(summarize_table(text), testing::EndsWith("give --na='MM'"));
  io::Format format;
  format.missing_markers = {"MM"};
  EXPECT_EQ(summarize_table(text, format), "hh|WVHT: nan nan 1.5 nan");
}

TEST(PublicLayouts, CompactDatesAreDates) {
  const auto table = open_text_table(
      "day;hour;station;easting;amount\n19691231;1970010100;20190101;179001;20200101\n"
      "19700101;1970010106;20190101;179002;20200102\n19700201;1970010212;20190101;179003;20200230\n");
  EXPECT_THAT(table->detect_content_types(), ElementsAre(ContentType::dates, ContentType::dates, ContentType::integers,
                                                         ContentType::integers, ContentType::integers));
  const Matrix days = gather_rows(
      table->read_columns(get_comm(), {{"day", 0, io::ColumnKind::date}, {"hour", 1, io::ColumnKind::date}}));
  EXPECT_THAT(Vector(days.flat().begin(), days.flat().end()), ElementsAre(-1, 0, 31, 0, 0.25, 1.5));
}

}  // namespace
}  // namespace posterium::tests
