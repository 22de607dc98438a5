#include <fmt/format.h>

#include <cmath>
#include <functional>

#include "cli/program.hpp"
#include "posterium/io/hdf5.hpp"

namespace posterium::tests {
namespace {

using nlohmann::json;
using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;

using RealFiles = CliTest;

constexpr std::array rank_counts{1, 3};

std::string make_rows(int count, const std::function<std::string(int)>& make_row) {
  std::string text;
  for (int i = 0; i < count; ++i) text += make_row(i) + '\n';
  return text;
}

std::string make_survey(char separator) {
  return make_rows(20, [&](int i) {
    return fmt::format("{1:.1f}{0}{2:.1f}{0}{3:.3f}", separator, 1.5 * i, 0.5 * (i * 7 % 11), std::sin(i));
  });
}

void expect_means(const std::string& table, const std::vector<double>& expected, double tolerance) {
  EXPECT_THAT(parse_csv_values(table), Pointwise(DoubleNear(tolerance), expected)) << table;
}

TEST_F(RealFiles, HeaderLayoutsGiveTheFitOfAPlainFile) {
  write_file("plain.csv", "east,north,level\n" + make_survey(','));
  const json expected = capture_summary("fit gp plain.csv --no-optimize");
  const std::string rows = make_survey(' ');
  for (const std::string& text : {
           "Borehole samples\n3\neast\nnorth\nlevel\n" + rows,
           "% Series\n% version 2\n%\n% east, north, level\n \n" + rows,
           "# east, north, level\n" + rows,
           "east north level\n" + rows.substr(0, rows.size() - 1) + "  Provisional\n",
           "#east north level\n#m m cm\n" + rows,
           "Example station\n east north level\n      cm\n" + rows,
           "east,north,level\nm,m,cm\n" + make_survey(','),
       }) {
    write_file("table.txt", text);
    for (const int rank_count : rank_counts) {
      const json actual = capture_summary("fit gp table.txt --no-optimize", rank_count);
      for (const char* key : {"rows", "features", "targets"}) EXPECT_EQ(actual.at(key), expected.at(key)) << text;
      EXPECT_NEAR(actual["log_marginal_likelihood"], expected["log_marginal_likelihood"], 1e-9) << text;
    }
  }
}

TEST_F(RealFiles, UnusedColumnsDoNotAffectTheHeader) {
  write_file("years.txt",
             "Year Jan Year\n" + make_rows(9, [](int i) { return fmt::format("{0} {1} {0}", 1980 + i, i % 4); }));
  write_file("station.txt", make_rows(12, [](int i) {
               return fmt::format("{} {} 10.{} {}", 2001 + i, i + 1, i, i < 3 ? "---" : "4");
             }));
  for (const int rank_count : rank_counts) {
    EXPECT_EQ(capture_summary("fit gp years.txt --features 1 --target Jan -o m.h5", rank_count)["rows"], 9);
    EXPECT_EQ(parse_csv_values(capture_output("predict m.h5 years.txt --mean-only", rank_count)).size(), 9U);
    const json station = capture_summary("fit gp station.txt --features 1 --target 3", rank_count);
    EXPECT_EQ(station["rows"], 12);
    EXPECT_EQ(station["features"], json({"x1"}));
  }
}

TEST_F(RealFiles, QueriesDefaultToTheTrainingDecimalMark) {
  write_file("train.csv", "area;price\n" + make_rows(30, [](int i) {
                            return fmt::format("{}.{}00;{},5", 1 + i / 10, i % 10, 10 + i);
                          }));
  expect_success("fit gp train.csv -o m.h5");
  for (const char* text : {"id;area\na;2.500\nb;3.000\n", "area\n2.500\n3.000\n", "2500,0\n3000,0\n",
                           "id,area\na,2500.000\nb,3000.000\n", "id;area\na;2500.0\nb;3000.0\n"}) {
    write_file("query.csv", text);
    for (const int rank_count : rank_counts)
      expect_means(capture_output("predict m.h5 query.csv --mean-only", rank_count), {25.5, 30.5}, 0.05);
  }
  write_file("query.csv", "version;area\n3.1;2.500\n");
  expect_error("predict m.h5 query.csv", "--decimal ,");
  expect_means(capture_output("predict m.h5 query.csv --mean-only --decimal ,"), {25.5}, 0.05);
}

TEST_F(RealFiles, DateQueriesDefaultToTheTrainingDateOrder) {
  write_file("train.csv",
             "date,day\n" + make_rows(28, [](int i) { return fmt::format("{:02}/03/2020,{}", i + 1, i + 1); }));
  expect_success("fit gp train.csv -o m.h5");
  for (const char* text : {"date\n2020-03-02\n2020-03-12\n", "date\n2020-03-02 00:00:00\n2020-03-12 00:00:00\n",
                           "02/03/2020 00:00\n12/03/2020 00:00\n", "date\nMar 2, 2020\nMar 12, 2020\n"}) {
    write_file("query.csv", text);
    for (const int rank_count : rank_counts)
      expect_means(capture_output("predict m.h5 query.csv --mean-only", rank_count), {2, 12}, 0.05);
  }
  write_file("query.csv", "date\n03/02/2020\n03/25/2020\n");
  expect_means(capture_output("predict m.h5 query.csv --mean-only"), {2, 25}, 0.05);
}

TEST_F(RealFiles, PredictWritesARowForEachInputRow) {
  write_file("train.csv", "x,y\n" + make_rows(10, [](int i) { return fmt::format("{0},{0}", i); }));
  write_file("empty_row.csv", "x,z\n1,1\n,\n3,3\n");
  write_file("hash_cell.csv", "name,x\nwell A,1\n# 2 well,2\nwell C,3\n");
  expect_success("fit gp train.csv -o m.h5");
  for (const int rank_count : rank_counts) {
    EXPECT_THAT(capture_output("predict m.h5 empty_row.csv --missing drop", rank_count),
                testing::MatchesRegex("mean[^\n]*\n[^\n]+\n,,,,\n[^\n]+\n"));
    expect_means(capture_output("predict m.h5 hash_cell.csv --missing drop --mean-only", rank_count), {1, 2, 3}, 0.01);
  }
}

TEST_F(RealFiles, PredictGivesTheSameRowsWithAndWithoutItsSpool) {
  write_file("train.csv", "site,x,y\na,1,1\nb,2,3\na,3,2\n");
  const auto make_row = [](int i) {
    return fmt::format("{:0>100},{},{}", i, i % 3 == 0 ? "a" : "b", i % 1000 == 7 ? "" : std::to_string(i % 5));
  };
  const std::string rows = "id,site,x\n" + make_rows(70'000, make_row);
  write_file("query.csv", rows);
  expect_success("fit gp train.csv --no-optimize -o m.h5");
  const std::string command = "predict m.h5 query.csv --missing drop --keep id --mean-only";
  const std::string spooled = capture_output(command);
  EXPECT_EQ(std::ranges::count(spooled, '\n'), 70'001);
  EXPECT_THAT(spooled.substr(spooled.size() - 200'000), HasSubstr("069007,\n"));
  EXPECT_TRUE(run_program(command, 1, "OMPI_MCA_orte_tmpdir_base=. TMPDIR=absent").standard_output == spooled);
  write_file("query.csv", rows + "0,a,oops\n");
  expect_error(command, "line 70002", 3);
}

TEST_F(RealFiles, IdentifiersAndLevelsAreText) {
  write_file("long.csv", "id,x,y\n" + make_rows(40, [](int i) {
                           return fmt::format("123456789012345670{},{},{}", i / 5, i % 5, i % 7);
                         }));
  const std::array versions{"3.1", "3.10", "007", "7"};
  write_file("versions.csv", "version,y\n" + make_rows(24, [&](int i) {
                               return fmt::format("{},{}", versions[i % 4], 10 * (i % 4) + 0.001 * i);
                             }));
  write_file("query.csv", "version\n3.1\n3.10\n007\n7.0\n");
  for (const int rank_count : rank_counts) {
    EXPECT_EQ(capture_summary("fit gp long.csv --holdout 0.25 --holdout-by id -o long.h5", rank_count)["test"]["rows"],
              10);
    expect_error("predict long.h5 long.csv --keep id -o p.npy", "cannot keep the text '1234567890123456700'",
                 rank_count);
    EXPECT_EQ(capture_summary("fit np long.csv --task id --variant np --width 8 --steps 1 --holdout 0.25 -o np.h5",
                              rank_count)["test"]["tasks"],
              2);
    expect_success("fit gp versions.csv --categorical version -o m.h5", rank_count);
    expect_means(capture_output("predict m.h5 query.csv --mean-only", rank_count), {0, 10, 20, 30}, 0.1);
  }
  write_file("context.csv", "id,x,y\n7.0,1,5\n8,1,0\n");
  write_file("integers.csv", "id,x\n7,2\n8,2\n");
  write_file("floats.csv", "id,x\n7.0,2\n8.0,2\n");
  EXPECT_EQ(capture_output("predict np.h5 integers.csv --context context.csv"),
            capture_output("predict np.h5 floats.csv --context context.csv"));
}

TEST_F(RealFiles, MissingMarkerIsALevelWhenItResemblesTheOtherLevels) {
  const auto get_classes = [](std::array<const char*, 3> levels, const std::string& options, int rank_count = 1) {
    write_file("d.csv", "x,kind\n" + make_rows(15, [&](int i) { return fmt::format("{},{}", i, levels[i % 3]); }));
    return capture_summary("fit nngp d.csv " + options, rank_count)["classes"];
  };
  for (const int rank_count : rank_counts) {
    EXPECT_EQ(get_classes({"None", "Mild", "Severe"}, "", rank_count), json({"Mild", "None", "Severe"}));
    EXPECT_EQ(get_classes({"NA", "EU", "APAC"}, "", rank_count), json({"APAC", "EU", "NA"}));
  }
  EXPECT_EQ(get_classes({"None", "Mild", "Severe"}, "--na None"), json({"Mild", "Severe"}));
  EXPECT_EQ(get_classes({"NA", "\"EU\"", "\"AS\""}, ""), json({"AS", "EU"}));
  EXPECT_EQ(get_classes({"NA", "MALE", "FEMALE"}, ""), json({"FEMALE", "MALE"}));
  EXPECT_THAT(run_program("fit nngp d.csv").standard_error, HasSubstr("if it is a level, give --not-na NA"));
  EXPECT_EQ(get_classes({"NA", "MALE", "FEMALE"}, "--not-na NA"), json({"FEMALE", "MALE", "NA"}));
}

TEST_F(RealFiles, NumericNamesAndTextLabelsLoseNoRows) {
  const auto make_spectrum = [](int i) { return fmt::format("0.{},1.{},0.{}", i, i * 7 % 10, i * 3 % 10); };
  write_file("spectra.csv", "400,410,420,variety\n" + make_rows(10, [&](int i) {
                              return make_spectrum(i) + (i % 2 == 0 ? ",robusta" : ",arabica");
                            }));
  write_file("x.csv", make_rows(10, make_spectrum));
  write_file("labels.txt", make_rows(10, [](int i) { return fmt::format("grade {}", i % 2); }));
  for (const int rank_count : rank_counts) {
    EXPECT_EQ(capture_summary("fit nngp spectra.csv", rank_count)["classes"], json({"arabica", "robusta"}));
    EXPECT_EQ(capture_summary("fit nngp x.csv --labels labels.txt", rank_count)["classes"],
              json({"grade 0", "grade 1"}));
  }
}

TEST_F(RealFiles, EncodingsAreConvertedToUtf8) {
  const std::string cp1252 = "site,y\n" + make_rows(10, [](int i) {
                               return fmt::format("M{}ller,{}", i % 2 == 0 ? '\xFC' : '\xF6', 10 * (i % 2) + 0.001 * i);
                             });
  std::string utf16 = "\xFF\xFE";
  for (const char c : cp1252) utf16 += {c, '\0'};
  write_file("cp1252.csv", cp1252);
  write_file("utf-16.csv", utf16);
  write_file("query.csv", "site\nMüller\nMöller\n");
  for (const int rank_count : rank_counts) {
    for (const auto& [encoding, line] : {std::pair("cp1252", "line 2"), {"utf-16", "line 1"}}) {
      const RunResult result = run_program(fmt::format("fit gp {}.csv", encoding), rank_count);
      EXPECT_EQ(result.exit_code, 2);
      EXPECT_THAT(result.standard_error,
                  testing::AllOf(HasSubstr(line), HasSubstr(fmt::format("--encoding {}", encoding))));
      expect_success(fmt::format("fit gp {0}.csv --encoding {0} -o m.h5", encoding), rank_count);
      expect_means(capture_output("predict m.h5 query.csv --mean-only"), {0, 10}, 0.1);
    }
  }
  expect_error("fit gp cp1252.csv --encoding klingon", "iconv --list");
}

TEST_F(RealFiles, StandardErrorsAreSquared) {
  const auto make_row = [](int i) {
    const double error = 0.002 + 0.001 * (i % 3);
    return fmt::format("{},{},{},{}", i, 0.02 * std::sin(0.2 * i) + error * std::sin(1e3 * i * i), error,
                       error * error);
  };
  write_file("curve.csv", "t,flux,error,variance\n" + make_rows(60, make_row));
  const std::string fit_command = "fit gp curve.csv --features t --target flux ";
  for (const int rank_count : rank_counts) {
    expect_error(fit_command + "--noise-column error", "contradict the data", rank_count);
    EXPECT_EQ(capture_summary(fit_command + "--noise-std-column error -o std.h5", rank_count)["noise_std_column"],
              "error");
    expect_success(fit_command + "--noise-column variance -o variance.h5", rank_count);
    EXPECT_EQ(capture_output("predict std.h5 curve.csv"), capture_output("predict variance.h5 curve.csv"));
  }
  expect_error(fit_command + "--noise-column variance --noise-std-column error", "not both");
}

TEST_F(RealFiles, PackedArraysAreRejected) {
  for (const char* attribute : {"scale_factor", "add_offset", "_FillValue", "missing_value"}) {
    {
      io::Hdf5File file = io::Hdf5File::create("packed.h5", "packed.h5");
      file.allocate_dataset("table", 4, 2);
      file.write_string_attribute("table", attribute, {"1"});
    }
    for (const int rank_count : rank_counts) expect_error("fit gp packed.h5:/table", attribute, rank_count);
  }
}

TEST_F(RealFiles, HintOfEachErrorMessageResolvesTheError) {
  struct HintCase {
    std::string text;
    std::string options;
    std::string hint;  ///< A fragment of the error message.
    std::string fixed_options;
    int row_count;
  };
  const std::string names =
      "name,x,y\n" + make_rows(40, [](int i) { return fmt::format("site{0},{0},{1}", i, i % 7); });
  const std::string tokens =
      "x,y\n" + make_rows(30, [](int i) { return fmt::format("{},{}", i < 20 ? "MM" : std::to_string(i), i % 7); });
  const std::string velocities = "t v instrument\n1 2 a\n2 4 a\n3 3 a\n";
  for (const HintCase& test_case : std::vector<HintCase>{
           {velocities, "",
            "is the default target, but it holds text such as 'a'; select a numeric column with --target", "--target v",
            3},
           {velocities, "--categorical instrument", "--target", "--categorical instrument --target v", 3},
           {tokens, "", "give --na='MM' --missing drop", "--na='MM' --missing drop", 10},
           {tokens, "", "name it in --categorical", "--categorical x", 30},
           {"x,y\n1,1\n2,-\n3,2\n4,4\n", "", "give --na='-'\n", "--na='-'", 3},
           {"x,y\n1,1\n,2\n3,2\n", "", "--missing drop", "--missing drop", 2},
           {"x,z,y\n1,,1\n2,,3\n", "--missing drop", "'z' has no values; select other columns with --ignore",
            "--ignore z", 2},
           {"site,y\nNA,1\nEurope,2\nAsia,4\n", "", "give --not-na 'NA'", "--not-na 'NA'", 3},
           {names, "", "give --ignore 'name'", "--ignore 'name'", 40},
           {names, "", "give --categorical 'name'", "--categorical 'name'", 40},
           {"a,a,y\n1,2,3\n2,1,4\n", "", "--ignore 2", "--ignore 2", 2},
           {"a,a,y\n1,2,3\n2,1,4\n", "--features a", "as in --features 1", "--features 1", 2},
           {"a,b\n1,2,3\n4,5,7\n", "", "--columns with 3 names", "--columns a,b,c", 2},
           {"x;y\n1,234;2\n2,345;3\n", "", "--decimal ,", "--decimal ,", 2},
           {"day,y\n01/02/2020,1\n02/02/2020,2\n", "", "--date-order dmy", "--date-order dmy", 2},
           {"site,x,y\nname,,level\na,,1\nb,,2\n", "--ignore x", "--skip-lines 2 and name the columns with --columns",
            "--skip-lines 2 --columns site,x,y --ignore x", 2},
       }) {
    SCOPED_TRACE(test_case.text.substr(0, 40));
    write_file("d.csv", test_case.text);
    expect_error("fit gp d.csv --no-optimize " + test_case.options, test_case.hint);
    EXPECT_EQ(capture_summary("fit gp d.csv --no-optimize " + test_case.fixed_options)["rows"], test_case.row_count);
  }
  write_file("d.csv", "1,2,3\n0.5,0.7,0.1\n0.2,0.3,0.9\n0.4,0.1,0.2\n0.6,0.9,0.8\n");
  EXPECT_THAT(run_program("fit gp d.csv --no-optimize").standard_error, HasSubstr("if it is data, give --header no"));
  EXPECT_EQ(capture_summary("fit gp d.csv --no-optimize --header no")["rows"], 5);
}

}  // namespace
}  // namespace posterium::tests
