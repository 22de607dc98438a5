#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <mutex>

#include "library/support.hpp"
#include "posterium/io/file_version.hpp"
#include "posterium/io/table_writer.hpp"
#include "posterium/nngp/kernel_matrix.hpp"
#include "support/files.hpp"

namespace posterium::tests {
namespace {

/// State of the replacements for system calls below, which make each rank look like a separate NFS client.
struct MockClient {
  bool is_enabled = false;
  bool is_disk_full = false;
  bool is_unreachable = false;
  std::mutex mutex;
  std::vector<Range> writes;
} mock_client;

}  // namespace
}  // namespace posterium::tests

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t pwrite(int descriptor, const void* bytes, size_t size, off_t offset) {
  auto& client = posterium::tests::mock_client;
  if (client.is_disk_full) {
    errno = ENOSPC;
    return -1;
  }
  const ssize_t written = syscall(SYS_pwrite64, descriptor, bytes, size, offset);
  if (client.is_enabled && written > 0) {
    const std::scoped_lock lock(client.mutex);
    client.writes.push_back({offset, offset + written});
  }
  return written;
}

extern "C" int fstat(int descriptor, struct stat* status) noexcept {
  const int result = fstatat(descriptor, "", status, AT_EMPTY_PATH);
  if (result == 0 && posterium::tests::mock_client.is_enabled) status->st_dev += posterium::tests::get_comm().rank();
  return result;
}

extern "C" int statx(int directory, const char* path, int flags, unsigned mask, struct statx* attributes) noexcept {
  const auto result = static_cast<int>(syscall(SYS_statx, directory, path, flags, mask, attributes));
  if (result == 0 && posterium::tests::mock_client.is_unreachable) ++attributes->stx_ino;
  return result;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace posterium::tests {
namespace {

using testing::HasSubstr;
namespace fs = std::filesystem;

class SeparateClients : public testing::Test {
 protected:
  void SetUp() override { mock_client.is_enabled = true; }
  void TearDown() override { mock_client.is_enabled = mock_client.is_disk_full = mock_client.is_unreachable = false; }

  /// An NFS client writes back whole pages, so a page with two writers loses data.
  static void expect_one_writer_per_page(const std::string& path, const std::function<void()>& write_output) {
    constexpr Index max_page_bytes = 65536;
    mock_client.writes.clear();
    write_output();
    Vector writer_counts(ceil_div(static_cast<Index>(fs::file_size(path)), max_page_bytes));
    for (const Range write : mock_client.writes) {
      for (const Index page : list_indices({write.begin / max_page_bytes, ceil_div(write.end, max_page_bytes)}))
        writer_counts.at(page) = 1;
    }
    get_comm().sum_in_place(writer_counts);
    EXPECT_THAT(writer_counts, testing::Each(1.0)) << path;
    EXPECT_GE(get_comm().sum<int>(mock_client.writes.empty() ? 0 : 1), std::min(get_comm().size(), 2)) << path;
  }
};

/// Changes to a directory that only this rank uses, as with node-local storage.
class RankLocalDirectory : public testing::Test {
 protected:
  void SetUp() override {
    previous_directory_ = fs::current_path();
    const std::string directory = get_temp_path(fmt::format("rank{}", get_comm().rank()));
    fs::create_directory(directory);
    fs::current_path(directory);
  }
  void TearDown() override { fs::current_path(previous_directory_); }

 private:
  fs::path previous_directory_;
};

Matrix read_matrix(const std::string& path, Index col_count) {
  return gather_rows(
      io::open_table(get_comm(), path)->read_columns(get_comm(), io::Schema::make_default(col_count, 0).features));
}

TEST_F(SeparateClients, TablesHaveOneWriterPerPage) {
  const Matrix values = sample_normal(45000, 3, 0);
  for (const char* name : {"pages.csv", "pages.npy", "pages.h5"}) {
    expect_one_writer_per_page(get_temp_path(name), [&] {
      io::TableWriter writer(get_comm(), get_temp_path(name), values.rows(), 3, {"a", "b", "c"});
      for (const Range rows : {Range{0, 2}, Range{2, 44000}, Range{44000, 45000}})
        writer.append(get_local_rows(values.row_block(rows)));
      writer.commit();
    });
    EXPECT_TRUE(is_close(read_matrix(get_temp_path(name), 3), values, 0)) << name;
  }
}

TEST_F(SeparateClients, ModelsHaveOneWriterPerPage) {
  const Matrix values = sample_normal(45000, 3, 0);
  const std::string path = get_temp_path("pages-model.h5");
  expect_one_writer_per_page(path, [&] {
    io::ModelFile{
        "{}",
        {{"a", get_local_rows(sample_normal(9, 2, 1))}, {"b", get_local_rows(values)}, {"c", get_local_rows(values)}}}
        .write(get_comm(), path);
  });
  EXPECT_TRUE(is_close(gather_rows(io::ModelFile::read(get_comm(), path).arrays.at("c")), values, 0));
}

TEST_F(SeparateClients, KernelBlocksHaveOneWriterPerPage) {
  const Matrix points = sample_normal(1100, 3, 0);
  const kernels::NetworkKernel kernel({}, {});
  for (const auto& [name, precision] :
       {std::pair{"blocks.npy", Precision::float64}, {"blocks.h5", Precision::float32}}) {
    const std::string path = get_temp_path(name);
    mock_client.is_enabled = false;
    nngp::write_kernel_matrix(get_world_context(), kernel, points, points, precision, path);
    const std::string expected = read_file(path);
    mock_client.is_enabled = true;
    expect_one_writer_per_page(
        path, [&] { nngp::write_kernel_matrix(get_world_context(), kernel, points, points, precision, path); });
    EXPECT_TRUE(read_file(path) == expected) << name;
  }
}

TEST_F(SeparateClients, FailedWriteOfForwardedBytesThrowsOnEveryRank) {
  const std::string path = get_temp_path("full.bin");
  const std::string bytes(100'000, 'x');
  const std::string message = capture_error([&] {
    io::OutputFile file(get_comm(), path);
    file.begin_random_access(get_comm().size() * std::ssize(bytes));
    mock_client.is_disk_full = get_comm().is_root();
    get_comm().run_collectively([&] {
      if (!get_comm().is_root() || get_comm().size() == 1)
        file.write_ahead(bytes, get_comm().rank() * std::ssize(bytes));
    });
    file.commit();
  });
  EXPECT_THAT(message, HasSubstr("No space left"));
  EXPECT_FALSE(fs::exists(path));
}

TEST_F(SeparateClients, RootWritesEverythingIfARankSeesAnotherTemporaryFile) {
  const Matrix values = sample_normal(20000, 3, 0);
  mock_client.writes.clear();
  mock_client.is_unreachable = get_comm().rank() == 1;
  io::write_table(get_comm(), get_temp_path("root.h5"), get_local_rows(values), {"a", "b", "c"});
  mock_client.is_unreachable = false;
  EXPECT_EQ(mock_client.writes.empty(), !get_comm().is_root());
  EXPECT_TRUE(is_close(read_matrix(get_temp_path("root.h5"), 3), values, 0));
}

TEST_F(RankLocalDirectory, IdenticalCopiesAreAccepted) {
  write_file("copy.csv", "a\n1\n2\n3\n");
  EXPECT_NE(io::require_same_contents(get_comm(), "copy.csv"), 0);
}

TEST_F(RankLocalDirectory, DifferentContentsAreRejected) {
  if (get_comm().size() == 1) GTEST_SKIP() << "needs two ranks";
  const bool is_stale = get_comm().rank() == get_comm().size() - 1;
  const std::string expected = fmt::format("ranks 0 and {} see different contents", get_comm().size() - 1);
  write_file("stale.csv", is_stale ? "a\n1\n2\n4\n" : "a\n1\n2\n3\n");
  EXPECT_THAT(capture_error([] { io::digest_file(get_comm(), "stale.csv"); }), HasSubstr(expected));
  io::ModelFile{"{}", {{is_stale ? "old" : "new", sample_normal(9, 2, 0)}}}.write(parallel::Communicator::get_self(),
                                                                                  "stale.h5");
  EXPECT_THAT(capture_error([] { io::ModelFile::read(get_comm(), "stale.h5"); }), HasSubstr(expected));
}

TEST_F(RankLocalDirectory, ReplacementDuringOpenIsRejected) {
  write_file("replaced.csv", "a\n1\n");
  const std::uint64_t version = io::require_same_contents(get_comm(), "replaced.csv");
  io::require_unchanged(get_comm(), "replaced.csv", version);
  if (get_comm().is_root()) {
    write_file("next.csv", "a\n2\n");
    fs::rename("next.csv", "replaced.csv");
  }
  EXPECT_THAT(capture_error([&] { io::require_unchanged(get_comm(), "replaced.csv", version); }),
              HasSubstr("changed while"));
}

}  // namespace
}  // namespace posterium::tests
