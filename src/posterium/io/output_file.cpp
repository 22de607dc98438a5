#include "posterium/io/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <random>
#include <utility>

#include "posterium/core/error.hpp"
#include "posterium/core/random.hpp"
#include "posterium/io/file_version.hpp"
#include "posterium/io/source.hpp"

namespace posterium::io {
namespace {

namespace fs = std::filesystem;

/// The unit in which a random-access region is distributed over the ranks: Lustre's default stripe size.
constexpr Index stripe_bytes = 1 << 20;
static_assert(stripe_bytes % OutputFile::page_bytes == 0);

/// The pages that lie entirely inside `range`, as a subrange of it.
Range get_whole_pages(Range range) {
  const Index begin = std::min(round_up(range.begin, OutputFile::page_bytes), range.end);
  return {begin, std::max(begin, range.end - range.end % OutputFile::page_bytes)};
}

/// Resolves symbolic links, so that `commit` replaces the target of a link and not the link.
fs::path resolve_path(const std::string& path) {
  std::error_code error;
  const fs::path canonical_path = fs::weakly_canonical(fs::absolute(path), error);
  if (error) throw_input_error("cannot write {}: {}", path, error.message());
  return canonical_path;
}

}  // namespace

bool is_stream_path(const std::string& path) {
  std::error_code ignored_error;
  return path.empty() || path == "/dev/stdout" || fs::is_other(path, ignored_error);
}

void require_writable(const parallel::Communicator& comm, const std::string& path,
                      const std::vector<std::string>& inputs) {
  comm.run_on_root([&] {
    const Location output(path);
    if (is_stream_path(output.file_path)) return;
    revalidate_path(output.file_path);
    for (const std::string& input : inputs) {
      std::error_code ignored_error;
      if (fs::equivalent(output.file_path, Location(input).file_path, ignored_error)) {
        throw_input_error("the output {} is also an input; choose another name", output.file_path);
      }
    }
    const fs::path target = resolve_path(output.file_path);
    if (fs::is_directory(target) || !target.has_filename())
      throw_input_error("cannot write {}: it is a directory", output.file_path);
    if (access((target.parent_path() / ".").c_str(), W_OK) != 0 ||
        (fs::exists(target) && access(target.c_str(), W_OK) != 0)) {
      throw_input_error("cannot write {}: {}", output.file_path, std::strerror(errno));
    }
    if (!output.dataset.empty() && fs::exists(target)) {
      throw_input_error("writing {} would replace all of {}; choose a new file", path, output.file_path);
    }
  });
  // access() can succeed where creation fails, especially for the superuser, so create a temporary file too.
  if (!comm.any(comm.is_root() && is_stream_path(path))) const OutputFile probe_file(comm, Location(path).file_path);
}

OutputFile::OutputFile(const parallel::Communicator& comm, std::string path, const std::string& tag,
                       Index min_resume_bytes)
    : comm_(comm), aggregator_(comm), path_(std::move(path)) {
  comm_.run_on_root([&] { open_on_root(tag, min_resume_bytes); });
  comm_.broadcast(temporary_path_);
  is_preserved_ = is_resumed_ = comm_.any(is_resumed_);
  if (!is_stream()) open_on_other_ranks();
  // Pages that an earlier run left in this node's cache may have had another writer since.
  if (is_resumed_ && descriptor_ >= 0) posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
}

void OutputFile::open_on_root(const std::string& tag, Index min_resume_bytes) {
  if (is_stream_path(path_)) {
    descriptor_ = path_.empty() || path_ == "/dev/stdout" ? dup(STDOUT_FILENO) : open(path_.c_str(), O_WRONLY);
    if (descriptor_ < 0) throw_write_error();
    return;
  }
  const fs::path target = resolve_path(path_);
  target_path_ = target;
  const std::uint64_t name_hash =
      tag.empty() ? std::random_device()() : hash_text(tag + '/' + target.filename().string());
  temporary_path_ = target.parent_path() / fmt::format(".posterium-{:08x}.part", name_hash);
  if (!tag.empty()) {
    revalidate_path(temporary_path_);
    std::error_code error;
    const std::uintmax_t file_bytes = fs::file_size(temporary_path_, error);
    is_resumed_ = min_resume_bytes > 0 && !error && std::cmp_greater_equal(file_bytes, min_resume_bytes);
    if (!is_resumed_) unlink(temporary_path_.c_str());
  }
  descriptor_ = open(temporary_path_.c_str(), is_resumed_ ? O_WRONLY | O_NOFOLLOW : O_WRONLY | O_CREAT | O_EXCL, 0666);
  if (descriptor_ < 0) throw_write_error();
  if (struct stat target_status{}; stat(target.c_str(), &target_status) == 0)
    fchmod(descriptor_, target_status.st_mode & 0777);
}

void OutputFile::open_on_other_ranks() {
  // A tagged name is reused, so a stale directory entry or a node-local directory could lead to another file.
  const std::uint64_t version = get_file_version(temporary_path_);
  std::uint64_t root_version = version;
  comm_.broadcast(std::span(&root_version, 1));
  if (!comm_.is_root() && version != 0 && version == root_version)
    descriptor_ = open(temporary_path_.c_str(), O_WRONLY | O_NOFOLLOW);
  is_shared_ = !comm_.any(descriptor_ < 0);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (comm_.is_root() && !is_stream() && !is_preserved_) unlink(temporary_path_.c_str());
}

void OutputFile::throw_write_error() const {
  throw_input_error("cannot write {}: {}", path_.empty() ? "the output" : path_, std::strerror(errno));
}

void OutputFile::write(std::string_view bytes, Index offset) const {
  while (!bytes.empty()) {
    const ssize_t written = is_stream() ? ::write(descriptor_, bytes.data(), bytes.size())
                                        : pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw_write_error();
    bytes.remove_prefix(written);
    offset += written;
  }
}

void OutputFile::seek(Index offset) {
  position_ = offset;
  comm_.broadcast(std::span(&position_, 1));
}

void OutputFile::write_or_forward(int writer_rank, std::string_view bytes, Index offset) {
  if (writer_rank == comm_.rank()) {
    write(bytes, offset);
  } else {
    aggregator_.enqueue(writer_rank, bytes, offset);
  }
}

void OutputFile::append(std::string_view local_bytes) {
  if (!is_shared_) {
    append_through_root(local_bytes);
    return;
  }
  const Index size = std::ssize(local_bytes);
  const Index offset = position_ + comm_.get_global_range(size).begin;
  position_ += comm_.sum(size);
  // Each rank writes the pages that it fills, and rank 0 all others.
  const Range direct = comm_.is_root() ? Range{offset, offset + size} : get_whole_pages({offset, offset + size});
  comm_.run_collectively([&] {
    aggregator_.enqueue(0, local_bytes.substr(0, direct.begin - offset), offset);
    write(local_bytes.substr(direct.begin - offset, direct.size()), direct.begin);
    aggregator_.enqueue(0, local_bytes.substr(direct.end - offset), direct.end);
  });
  flush();
  // Starts writeback, to overlap it with computation. Only a hint: `commit` waits, and reports any error.
  if (size > 1 << 20) sync_file_range(descriptor_, direct.begin, direct.size(), SYNC_FILE_RANGE_WRITE);
}

void OutputFile::append_through_root(std::string_view local_bytes) {
  for (int rank = 0; rank < comm_.size(); ++rank) {
    const std::string bytes = comm_.send_to_root(local_bytes, rank);
    comm_.run_on_root([&] { write(bytes, position_); });
    position_ += std::ssize(bytes);
  }
  seek(position_);
}

void OutputFile::append(View rows) {
  const Matrix row_major = make_transposed(rows);
  append(std::string_view(reinterpret_cast<const char*>(row_major.data()), row_major.size() * sizeof(double)));
}

void OutputFile::begin_random_access(Index byte_count) {
  if (!is_shared_) return;
  striped_range_ = get_whole_pages({position_, position_ + byte_count});
  // Two mounts on one node have separate caches, and different device numbers.
  struct stat status{};
  comm_.run_collectively([&] {
    if (fstat(descriptor_, &status) != 0) throw_write_error();
  });
  const bool is_single_node = parallel::Subcommunicator::split_by_node(comm_).size() == comm_.size();
  const std::uint64_t device = status.st_dev;
  has_single_cache_ = is_single_node && !comm_.any(device != comm_.max(device));
}

/// Rank 0 has the partial pages at both ends, which may also hold a header or metadata.
int OutputFile::get_writer_rank(Index offset) const {
  return striped_range_.contains(offset) ? static_cast<int>(offset / stripe_bytes % comm_.size()) : 0;
}

void OutputFile::write_ahead(std::string_view bytes, Index distance) {
  Index offset = position_ + distance;
  if (has_single_cache_) {
    write(bytes, offset);
    return;
  }
  while (!bytes.empty()) {
    const std::string_view in_page = bytes.substr(0, page_bytes - offset % page_bytes);
    write_or_forward(get_writer_rank(offset), in_page, offset);
    bytes.remove_prefix(in_page.size());
    offset += std::ssize(in_page);
  }
}

void OutputFile::flush() {
  aggregator_.flush([&](std::string_view bytes, Index offset) { write(bytes, offset); });
}

void OutputFile::truncate() {
  comm_.run_on_root([&] {
    if (ftruncate(descriptor_, position_) != 0) throw_write_error();
  });
}

void OutputFile::preserve() {
  flush();
  comm_.run_collectively([&] {
    if (descriptor_ >= 0 && fdatasync(descriptor_) != 0) throw_write_error();
  });
  is_preserved_ = true;
}

void OutputFile::commit() {
  if (is_stream()) return;
  flush();
  comm_.run_collectively([&] {
    if (descriptor_ >= 0 && (fdatasync(descriptor_) != 0 || close(std::exchange(descriptor_, -1)) != 0))
      throw_write_error();
  });
  comm_.run_on_root([&] {
    if (rename(temporary_path_.c_str(), target_path_.c_str()) != 0) throw_write_error();
  });
  // The next program on any of the job's nodes must find the new file, not a cached entry for the old one.
  revalidate_path(path_);
}

}  // namespace posterium::io
