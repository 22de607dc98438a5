#include <zlib.h>

#include "library/support.hpp"
#include "posterium/io/source.hpp"
#include "support/files.hpp"

namespace posterium::tests {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

io::Dataset load_dataset(const std::string& path, const io::Format& format = {},
                         const io::ColumnSelection& selection = {}, const io::ReadOptions& options = {}) {
  const auto table = io::open_table(get_comm(), path, format);
  return io::read_rows(get_world_context(), *table, io::select_columns(*table, selection), options).data;
}

Matrix gather_values(const io::Dataset& data) { return gather_rows(concatenate_columns(data.x, data.y)); }

std::string capture_read_error(std::string_view text, const io::Format& format = {}) {
  return capture_error([&] { load_dataset(write_temp_file("bad.csv", text), format); });
}

TEST(TextTables, ParseIdenticallyInEveryDialect) {
  const Matrix expected = make_transposed(View(Vector{1.5, -2, 3, 4, 5000.25, 6}.data(), 3, 2));
  for (const char* text : {
           "a,b,y\n1.5,-2,3\n4,5000.25,6\n",
           "\uFEFFa,b,y\r\n1.5,-2,3\r\n4,5000.25,6",
           "a,b,y\r1.5,-2,3\r4,5000.25,6\r",
           "a;b;y\n1,5;-2;3\n4;5.000,25;6\n",
           "sep=;\na;b;y\n1,5;-2;3\n4;5000,25;6\n",
           "a\tb\ty\n1.5\t-2\t3\n4\t5,000.25\t6\n",
           "  a   b  y\n1.5  -2  +3\n  4 5.00025E3 6 \n",
           "# a b y\n1.5 -2 3\n# a remark\n4 5000.25 6\n",
           "\"a\",\"b\",\"y\"\n\"1,5\",\"-2\",\"3\"\n\"4\",\"5000,25\",\"6\"\n",
           "Results, second run\n\na,b,y\n1.5,-2,3\n\n4,5000.25,6\n\n",
           "Results,,,,\n,,,,\na,b,y,,\n1.5,-2,3,,\n4,5000.25,6,,\n,,,,\n",
           ",a,b,y\n0,1.5,-2,3\n1,4,5000.25,6\n",
           "\"a\" \"b\" \"y\"\n\"1\" 1.5 -2 3\n\"2\" 4 5000.25 6\n",
           "a, b, y\n1.5, -2, 3\n7, 8, NA\n4, 5000.25, 6\n",
       }) {
    SCOPED_TRACE(text);
    const io::Dataset data = load_dataset(write_temp_file("table.csv", text));
    EXPECT_TRUE(is_close(gather_values(data), expected, 0));
    EXPECT_THAT(io::list_column_names(data.schema.features), ElementsAre("a", "b"));
  }
  for (const char* text :
       {"1.5,-2,3\n4,5000.25,6\n", "1,5;-2;3\n4;5000,25;6\n", "0,1,2\n1.5,-2.0,3.0\n4.0,5000.25,6.0\n"}) {
    EXPECT_TRUE(is_close(gather_values(load_dataset(write_temp_file("table.csv", text))), expected, 0)) << text;
  }
}

TEST(TextTables, QuotedFieldsMayContainSeparatorsAndLineBreaks) {
  std::string text = "x,note,y\n";
  for (int i = 0; i < 40; ++i)
    text += fmt::format("{},{},{}\n", i, i % 3 == 0 ? "5\" pipe" : "\"a,\n9,\"\"b\"\",9\n\"", 2 * i);
  io::ColumnSelection selection;
  selection.ignored = {"note"};
  const Matrix expected = make_matrix(40, 2, [](Index i, Index j) { return static_cast<double>(i * (j + 1)); });
  EXPECT_TRUE(is_close(gather_values(load_dataset(write_temp_file("quotes.csv", text), {}, selection)), expected, 0));
}

TEST(TextTables, ErrorsGiveTheLineTheColumnAndAHint) {
  std::string valid_text = "x,y\n";
  for (int i = 0; i < 500; ++i) valid_text += "1,2\n";
  EXPECT_THAT(capture_read_error(valid_text + "\n1,oops\n"),
              AllOf(HasSubstr("bad.csv, line 503, column 'y'"), HasSubstr("--na")));
  EXPECT_THAT(capture_read_error(valid_text + ",2\n"),
              AllOf(HasSubstr("line 502, column 'x'"), HasSubstr("--missing drop")));
  EXPECT_THAT(capture_read_error(valid_text + "inf,2\n"), HasSubstr("not finite"));
  EXPECT_THAT(capture_read_error(valid_text + "1,2,3\n"), HasSubstr("has 3 fields"));
  EXPECT_THAT(capture_read_error("x,y\n1,oops\n2,3\n4,5\n"), HasSubstr("line 2"));
  EXPECT_THAT(capture_read_error("x;y\n1,234;2\n"), HasSubstr("--decimal"));
  EXPECT_THAT(capture_read_error("a,b\n1,2,3\n4,5,6\n"), HasSubstr("--columns"));
  EXPECT_THAT(capture_read_error("a,a,y\n1,2,3\n"), HasSubstr("both named"));
  EXPECT_THAT(capture_read_error("x,y\n"), HasSubstr("no rows"));
  EXPECT_THAT(capture_read_error(""), HasSubstr("empty"));
}

TEST(TextTables, FormatOptionsResolveAmbiguities) {
  io::Format format;
  format.decimal = ",";
  format.missing_markers = {"-200", "***"};
  format.columns = {"u", "v"};
  format.skip_lines = 1;
  format.row_limit = 4;
  io::ReadOptions options;
  options.missing_policy = io::MissingPolicy::drop;
  const io::Dataset data = load_dataset(
      write_temp_file("ambiguous.csv", "1;2\nx;y\n1,234;2\n-200,0;3\n***;4\n5;6\n7;8\n"), format, {}, options);
  EXPECT_TRUE(is_close(gather_values(data), View(Vector{1.234, 5, 2, 6}.data(), 2, 2), 0));
  EXPECT_EQ(data.schema.targets[0].name, "v");
}

TEST(FileBytes, DecompressesLargeInputsThroughATemporaryFile) {
  std::string text;
  for (int i = 0; text.size() < 2'500'000; ++i) text += fmt::format("{}\n", i);
  const std::string path = get_temp_path("large.gz");
  get_comm().run_on_root([&] {
    gzFile file = gzopen(path.c_str(), "wb1");
    gzputs(file, text.c_str());
    gzclose(file);
  });
  const io::FileBytes bytes = io::FileBytes::load(get_comm(), path, 1000);
  bytes.release_pages();
  EXPECT_TRUE(bytes.view() == text);
}

TEST(TextTables, ReadGzipAndRejectTruncatedGzip) {
  const std::string path = get_temp_path("compressed.csv.gz");
  get_comm().run_on_root([&] {
    gzFile file = gzopen(path.c_str(), "wb");
    for (int i = 0; i < 3000; ++i) gzputs(file, fmt::format("{},{}\n", i, i).c_str());
    gzclose(file);
  });
  EXPECT_TRUE(is_close(gather_values(load_dataset(path)),
                       make_matrix(3000, 2, [](Index i, Index) { return static_cast<double>(i); }), 0));
  EXPECT_THAT(capture_read_error(read_file(path).substr(0, 5000)), HasSubstr("truncated"));
}

TEST(TextTables, CorruptedFilesGiveTheSameResultAtAnyRankCount) {
  const std::string original = "a,b,y\n1.5,-2,3\n\"4\",5e3,6\n7,8,9\n";
  const std::string_view alphabet = "\",;.\n\r\t #-e1a";
  for (Index trial = 0; trial < 150; ++trial) {
    std::string text = original;
    for (Index mutation = 0; mutation < 4; ++mutation) {
      const auto [position_bits, character_bits] = Random(0, RandomStream::subset).generate_bits(trial, mutation);
      text[position_bits % text.size()] = alphabet[character_bits % alphabet.size()];
    }
    const std::string path = write_temp_file("corrupted.csv", text);
    const auto try_read = [&](parallel::Context context) {
      Matrix values;
      const std::string error = capture_error([&] {
        const auto table = io::open_table(context.comm, path);
        values =
            context.comm.all_gather_rows(io::read_rows(context, *table, io::select_columns(*table, {}), {}).data.x);
      });
      return std::pair(error, Vector(values.flat().begin(), values.flat().end()));
    };
    EXPECT_EQ(try_read(parallel::Context(get_comm())), try_read(parallel::Context(parallel::Communicator::get_self())))
        << text;
  }
}

TEST(Arrays, ReadNumpyAndH5pyFilesAndRejectTruncatedOnes) {
  const Matrix expected = make_matrix(4, 6, [](Index i, Index j) { return static_cast<double>(6 * i + j); });
  const std::string directory = REFERENCE_DIRECTORY "/";
  for (const char* name :
       {"float32.npy", "big_endian_int16.npy", "fortran_images.npy", "two_datasets.h5:/group/packed"}) {
    EXPECT_TRUE(is_close(gather_values(load_dataset(directory + name)), expected, 0)) << name;
  }
  EXPECT_EQ(load_dataset(directory + "two_datasets.h5:named").schema.targets[0].name, "f");
  EXPECT_THAT(capture_error([&] { load_dataset(directory + "two_datasets.h5"); }), HasSubstr("/group/packed, /named"));
  const std::string bytes = read_file(directory + "float32.npy");
  for (std::size_t length = 0; length < bytes.size(); length += 7) {
    EXPECT_THAT(capture_error([&] { load_dataset(write_temp_file("truncated.npy", bytes.substr(0, length))); }),
                HasSubstr("truncated.npy"));
  }
}

TEST(Schema, MatchesColumnsByNameOrPosition) {
  const io::Schema schema = load_dataset(write_temp_file("train.csv", "Age,Mass,y\n1,2,3\n")).schema;
  const auto match_positions = [&](std::string_view text) {
    const io::Schema matched = io::match_columns(*io::open_table(get_comm(), write_temp_file("new.csv", text)), schema);
    return std::vector{matched.features[0].position, matched.features[1].position, matched.targets[0].position};
  };
  EXPECT_THAT(match_positions("id,MASS,age\nu,1,2\n"), ElementsAre(2, 1, -1));
  EXPECT_THAT(match_positions("1,2\n"), ElementsAre(0, 1, -1));
  EXPECT_THAT(match_positions("1,2,3\n"), ElementsAre(0, 1, 2));
  EXPECT_THAT(capture_error([&] { match_positions("Age,Weight\n1,2\n"); }), HasSubstr("no column 'Mass'"));
}

TEST(Holdout, IsIndependentOfRankCountAndDoesNotSplitGroups) {
  const Matrix x = make_matrix(100, 1, [](Index i, Index) { return static_cast<double>(i % 10); });
  const Matrix y = sample_uniform(100, 1, 0);
  io::Dataset data(get_local_rows(x), get_local_rows(y));
  const Matrix holdout_y = gather_rows(io::split_holdout(get_comm(), data, 0.2, 5).holdout.y);
  EXPECT_EQ(holdout_y.rows(), 20);
  EXPECT_TRUE(is_close(holdout_y, io::split_holdout(parallel::Communicator::get_self(), {x, y}, 0.2, 5).holdout.y, 0));

  data.group = data.x;
  const Matrix holdout_groups = gather_rows(io::split_holdout(get_comm(), data, 0.3, 5).holdout.x);
  EXPECT_EQ(holdout_groups.rows(), 30);
  EXPECT_EQ(std::set(holdout_groups.flat().begin(), holdout_groups.flat().end()).size(), 3U);
}

}  // namespace
}  // namespace posterium::tests
