#include <fmt/format.h>

#include "cli/program.hpp"

namespace posterium::tests {
namespace {

using testing::HasSubstr;
using testing::Not;

using Columns = CliTest;
using Scaling = CliTest;

std::string make_table_with_markup(int row_count) {
  std::string text = "day,<b>site</b>,size,kind\n";
  for (int i = 0; i < row_count; ++i)
    text += fmt::format("{:02}/03/2020,{},{},{}\n", 1 + i % 28, i % 2 == 0 ? "north" : "\"south, low\"",
                        i % 3 + 0.01 * i, i % 3 == 0 ? "=1+1" : "<i>rose");
  return text;
}

TEST_F(Columns, DatesAndCategoriesMatchTheirNumericEncoding) {
  write_file("text.csv", "day,site,y\n13/01/1970,b,1\n02/01/1970 12:00,a,2\n01/02/1970,b,4\n");
  write_file("numbers.csv", "day,a,b,y\n12,0,1,1\n1.5,1,0,2\n31,0,1,4\n");
  write_file("new.csv", "SITE,Day\nb,1970-01-13\na,2 Jan 1970 12:00 PM\nb,1970-02-01T01:00:00+01:00\n");
  EXPECT_THAT(run_program("fit gp text.csv --no-optimize -o text.h5").standard_error,
              HasSubstr("'site': 2 levels (a, b)"));
  expect_success("fit gp numbers.csv --no-optimize -o numbers.h5");
  EXPECT_EQ(capture_output("predict text.h5 new.csv", 3), capture_output("predict numbers.h5 numbers.csv"));

  write_file("unseen.csv", "site,day\nb,1970-01-13\nc,1970-01-13\n");
  expect_error("predict text.h5 unseen.csv", "line 3, column 'site': its level was not seen");
  EXPECT_THAT(capture_output("predict text.h5 unseen.csv --missing drop --keep site"), testing::EndsWith("\nc,,,,,\n"));
}

TEST_F(Columns, AmbiguousColumnsAreRejectedWithAHint) {
  write_file("dates.csv", "day,y\n01/02/2020,1\n02/02/2020,2\n");
  expect_error("fit gp dates.csv", "--date-order", 3);
  expect_success("fit gp dates.csv --date-order mdy");
  write_file("stray.csv", "x,y\n1,1\n2,2\noops,3\n");
  expect_error("fit gp stray.csv", "line 4, column 'x': 'oops' is not a number");
  expect_success("fit gp stray.csv --categorical x");
  write_file("units.csv", "x,y\n1 kg,1\n2 kg,2\n");
  expect_error("fit gp units.csv", "'1 kg' is not a number");
  write_file("spaces.csv", "x;site;y\n1 234,5;a\u00a0b;1\n2\u202f000,0;a b;2\n");
  write_file("plain.csv", "x,site,y\n1234.5,a b,1\n2000,a b,2\n");
  EXPECT_EQ(capture_summary("fit gp spaces.csv --no-optimize").at("kernel"),
            capture_summary("fit gp plain.csv --no-optimize").at("kernel"));
  write_file("codes.csv", "x,y\n1,1\n2,2\n-200,3\n-200,3\n-200,1\n3,2\n");
  EXPECT_THAT(run_program("fit gp codes.csv").standard_error, HasSubstr("give --na -200"));
  write_file("wide.csv", std::string(300'000, ',') + "1\n");
  expect_error("fit gp wide.csv", "200000 columns");
}

TEST_F(Columns, LabelsAndNamesAreEscapedInTablesAndReports) {
  write_file("d.csv", make_table_with_markup(90));
  for (const std::string family : {"nngp", "bnn --epochs 200"}) {
    expect_success(fmt::format("fit {} d.csv -o m.h5", family), 2);
    const std::string table = capture_output("predict m.h5 d.csv --keep 2,day", 3);
    EXPECT_THAT(table, testing::StartsWith("<b>site</b>,day,label,p_<i>rose,p_=1+1,uncertainty,abstain"));
    EXPECT_THAT(table, HasSubstr("\n\"south, low\",04/03/2020,'=1+1,"));
    EXPECT_GT(capture_summary("score m.h5 d.csv")["accuracy"], 0.9);
    const std::string page = capture_output("report m.h5 d.csv", 2);
    EXPECT_THAT(page, testing::AllOf(HasSubstr("confusion"), HasSubstr("&#60;i&#62;rose"), Not(HasSubstr("<i>")),
                                     Not(HasSubstr("<b>")), Not(HasSubstr("nan"))));
  }
}

TEST_F(Columns, ReadsIdxImagesAndTheirLabels) {
  std::string images("\0\0\x08\x03\0\0\0\x14\0\0\0\x02\0\0\0\x03", 16);
  std::string labels("\0\0\x08\x01\0\0\0\x14", 8);
  for (int i = 0; i < 20; ++i) {
    for (int p = 0; p < 6; ++p) images += static_cast<char>((p == i % 2 ? 200 : 0) + (i * p) % 7);
    labels += static_cast<char>(3 + 4 * (i % 2));
  }
  write_file("x-idx3-ubyte", images);
  write_file("y", labels);
  const auto summary = capture_summary(
      "fit nngp x-idx3-ubyte --labels y --architecture conv --test x-idx3-ubyte --test-labels y -o m.h5", 3);
  EXPECT_EQ(summary["classes"], nlohmann::json({"3", "7"}));
  EXPECT_EQ(summary["test"]["accuracy"], 1);
  EXPECT_FALSE(capture_summary("score m.h5 x-idx3-ubyte").contains("accuracy"));
  EXPECT_THAT(capture_output("report m.h5 x-idx3-ubyte --labels y"), HasSubstr("data:image/bmp"));
  write_file("short", images.substr(0, 100));
  expect_error("predict m.h5 short", "truncated");
  expect_error("fit nngp x-idx3-ubyte", "--labels");
}

TEST_F(Columns, NeuralProcessesUseTaskColumnsAndContextFiles) {
  std::string text = "who,x,y\n";
  for (int i = 0; i < 120; ++i)
    text += fmt::format("t{},{},{}\n", i % 10, i / 10, i == 5 ? "NA" : std::to_string(i % 10));
  write_file("d.csv", text);
  write_file("none.csv", "who,x,y\n");
  write_file("new.csv", "x,who\n3,t2\n3,t7\n4,stranger\n");
  EXPECT_EQ(
      capture_summary(
          "fit np d.csv --task who --variant np --width 16 --steps 1500 --learning-rate 0.005 --holdout 0.2 -o m.h5",
          2)["test"]["tasks"],
      2);
  const std::vector<double> predictions = parse_csv_values(capture_output("predict m.h5 new.csv --context d.csv", 3));
  ASSERT_EQ(predictions.size(), 15);
  EXPECT_NEAR(predictions[0], 2, 1);
  EXPECT_NEAR(predictions[5], 7, 1);
  EXPECT_GT(predictions[11], 2 * predictions[1]);
  EXPECT_EQ(parse_csv_values(capture_output("predict m.h5 new.csv --context none.csv")).at(11), predictions[11]);
  EXPECT_EQ(capture_output("sample m.h5 new.csv --context d.csv --count 3", 3),
            capture_output("sample m.h5 new.csv --context d.csv --count 3"));
  EXPECT_EQ(capture_summary("score m.h5 d.csv --context-fraction 0.25", 2)["rows"], 89);
  EXPECT_THAT(capture_output("report m.h5 d.csv", 2), HasSubstr("Example tasks"));
  expect_error("predict m.h5 new.csv", "--context");
  expect_error("fit np d.csv --ignore who", "--task");
}

TEST_F(Columns, WarnsOfNearlyIdenticalLevels) {
  write_file("sites.csv", "site,y\nnorth,1\nNorth.,2\nsouth,3\n");
  EXPECT_THAT(run_program("fit gp sites.csv").standard_error,
              testing::HasSubstr("'North.' and 'north' count as different levels"));
}

TEST_F(Scaling, GroupsOnlyComparableRuns) {
  expect_success("generate --rows 400 --dims 1 -o d.csv");
  std::filesystem::create_directory("runs");
  for (const int rank_count : {1, 2}) {
    write_file(fmt::format("runs/strong{}.json", rank_count), capture_output("fit gp d.csv --json", rank_count));
    write_file(fmt::format("runs/weak{}.json", rank_count),
               capture_output(fmt::format("fit gp d.csv --kernel rbf --rows {} --json -o m.h5", 100 * rank_count),
                              rank_count));
  }
  write_file("runs/failed.json", "");
  const std::string table = capture_output("scaling runs");
  EXPECT_THAT(table,
              testing::ContainsRegex(
                  "1\\. gp cholesky, d.csv\",strong,1,1,400,[^,]*,[^,]*,1,1,.*1\\. gp cholesky, d.csv\",strong,2,"));
  EXPECT_THAT(table, HasSubstr("2. gp cholesky, d.csv\",weak,2,1,200,"));
  expect_success("scaling runs -o page.html");
  EXPECT_THAT(read_file("page.html"), HasSubstr("split by phase"));
  EXPECT_THAT(capture_output("report m.h5 d.csv"), HasSubstr("The fitted function"));
}

}  // namespace
}  // namespace posterium::tests
