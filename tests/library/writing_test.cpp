#include <csignal>
#include <thread>

#include "library/support.hpp"
#include "posterium/io/checkpoint_file.hpp"
#include "posterium/io/table_writer.hpp"
#include "support/files.hpp"

namespace posterium::tests {
namespace {

using testing::HasSubstr;

TEST(Tables, RoundTripExactlyInEveryFormat) {
  const Matrix values =
      make_matrix(5, 2, [](Index i, Index j) { return -std::exp(static_cast<double>(290 * i - 600 + j)); });
  for (const char* name : {"out.csv", "out.tsv", "out.npy", "out.h5"}) {
    io::write_table(get_comm(), get_temp_path(name), get_local_rows(values), {"a", "b"});
    EXPECT_TRUE(is_close(
        gather_rows(io::open_table(get_comm(), get_temp_path(name))->read_columns(get_comm(), {{"", 0}, {"", 1}})),
        values, 0))
        << name;
  }
}

TEST(Tables, EscapeColumnNamesAndWriteNanAsAnEmptyCell) {
  io::write_table(get_comm(), get_temp_path("names.csv"), get_local_rows(View(Vector{NAN, 0.1}.data(), 1, 2)),
                  {"=1+1", "a,\"b\""});
  EXPECT_EQ(read_file(get_temp_path("names.csv")), "'=1+1,\"a,\"\"b\"\"\"\n,0.1\n");
}

TEST(Outputs, LeaveTheDirectoryUnchangedWithoutACommit) {
  get_comm().run_on_root([] { std::filesystem::create_directory(get_temp_path("uncommitted")); });
  const std::string path = write_temp_file("uncommitted/kept.csv", "old");
  io::OutputFile(get_comm(), path).append("new");
  get_comm().barrier();
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(get_temp_path("uncommitted"))), 1);
}

TEST(Outputs, RejectInputPathsAndUnwritablePaths) {
  const std::string input_path = write_temp_file("input.h5", "data");
  get_comm().run_on_root([&] { std::filesystem::create_symlink(input_path, get_temp_path("link.h5")); });
  EXPECT_THAT(capture_error([&] { io::require_writable(get_comm(), get_temp_path("link.h5"), {input_path + ":/x"}); }),
              HasSubstr("also an input"));
  EXPECT_THAT(capture_error([&] { io::require_writable(get_comm(), input_path + ":/more", {}); }),
              HasSubstr("would replace all"));
  EXPECT_THAT(capture_error([&] { io::require_writable(get_comm(), get_temp_path("no/such.csv"), {}); }),
              HasSubstr("cannot write"));
}

TEST(ModelFiles, AreReadIntactOrRejected) {
  const Matrix values = sample_normal(50, 3, 0);
  io::ModelFile{"{}", {{"values", get_local_rows(values)}, {"none", Matrix(0, 2)}}}.write(get_comm(),
                                                                                          get_temp_path("model.h5"));
  const std::string bytes = read_file(get_temp_path("model.h5"));
  for (std::size_t offset = 0; offset < bytes.size(); offset += 97) {
    EXPECT_THAT(capture_error(
                    [&] { io::ModelFile::read(get_comm(), write_temp_file("truncated.h5", bytes.substr(0, offset))); }),
                HasSubstr("truncated.h5"));
    std::string corrupted = bytes;
    corrupted[offset] ^= 4;
    // A bit flip in padding is undetected, but must not change the contents.
    capture_error([&] {
      const io::ModelFile model = io::ModelFile::read(get_comm(), write_temp_file("corrupted.h5", corrupted));
      EXPECT_TRUE(is_close(gather_rows(model.arrays.at("values")), values, 0));
      EXPECT_EQ(model.description, "{}");
    });
  }
  EXPECT_TRUE(
      is_close(gather_rows(io::ModelFile::read(get_comm(), get_temp_path("model.h5")).arrays.at("values")), values, 0));
}

TEST(Hdf5Files, ContainNoTimestamps) {
  const std::string path = get_temp_path("timestamps.h5");
  const io::ModelFile model{
      "{}", {{"a/b/c", get_local_rows(sample_normal(5, 2, 0))}, {"a/d", get_local_rows(sample_normal(5, 2, 0))}}};
  model.write(get_comm(), path);
  const std::string first_bytes = read_file(path);
  std::this_thread::sleep_for(std::chrono::milliseconds(1100));  // HDF5's timestamps are in seconds.
  model.write(get_comm(), path);
  EXPECT_TRUE(read_file(path) == first_bytes);
}

TEST(Checkpoints, AcceptNewerOptionsOnlyWithDefaultValues) {
  const io::CheckpointFile::Settings settings{.path = get_temp_path("identity.checkpoint"),
                                              .interval_seconds = 0,
                                              .default_options = R"({"new_option": "utf-8"})"};
  io::CheckpointFile(get_comm(), settings, R"({"seed": 1, "files": ["a", ""]})").save_if_due([] {
    return parallel::CheckpointState();
  });
  const auto resume_with = [&](const std::string& identity) {
    io::CheckpointFile(get_comm(), settings, identity).resume();
  };
  EXPECT_NO_THROW(resume_with(R"({"seed": 1, "new_option": "utf-8", "files": ["a", "", ""]})"));
  EXPECT_THAT(capture_error([&] { resume_with(R"({"seed": 1, "new_option": "latin1", "files": ["a", ""]})"); }),
              HasSubstr("without --new-option"));
  EXPECT_THAT(capture_error([&] { resume_with(R"({"seed": 1, "files": ["a", "", "b"]})"); }), HasSubstr("other data"));
  for (const int signal : {SIGUSR1, SIGTERM}) std::signal(signal, SIG_DFL);
}

}  // namespace
}  // namespace posterium::tests
