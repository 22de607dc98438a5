#include "posterium/io/file_version.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

#include <filesystem>
#include <optional>

#include "posterium/core/error.hpp"
#include "posterium/core/random.hpp"
#include "posterium/io/source.hpp"

namespace posterium::io {
namespace {

namespace fs = std::filesystem;

/// Queries the file server, bypassing the attribute cache.
std::optional<struct statx> fetch_attributes(const fs::path& path) {
  struct statx attributes{};
  if (statx(AT_FDCWD, path.c_str(), AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &attributes) != 0) return std::nullopt;
  return attributes;
}

/// A client discards a directory's cached entries when it sees that the directory's attributes have changed.
void revalidate_components(const fs::path& path) {
  fs::path prefix = ".";
  if (path.is_relative()) fetch_attributes(prefix);
  for (const fs::path& component : path) fetch_attributes(prefix /= component);
}

/// All ranks of `comm` must see the same contents.
std::uint64_t compute_digest(const parallel::Communicator& comm, const std::string& path, std::uint64_t seed) {
  constexpr Index chunk_bytes = 1 << 20;
  std::uint64_t sum = 0;
  const FileBytes file = FileBytes::load(comm, path);
  for (const Index index : list_indices(comm.share(ceil_div(std::ssize(file.view()), chunk_bytes)))) {
    const std::string_view bytes = file.view().substr(index * chunk_bytes, chunk_bytes);
    sum += mix_bits(mix_bits(index + seed) + crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
    file.release_pages();
  }
  return comm.sum(sum);
}

}  // namespace

void revalidate_path(const std::string& path) {
  revalidate_components(path);
  // A symbolic link leads through other directories, which may hold further links.
  constexpr int max_link_count = 40;
  std::error_code error;
  fs::path target = path;
  for (int link = 0; link < max_link_count && fs::is_symlink(target, error); ++link) {
    target = target.parent_path() / fs::read_symlink(target, error);
    revalidate_components(target);
  }
}

std::uint64_t get_file_version(const std::string& path) {
  revalidate_path(path);
  const std::optional<struct statx> attributes = fetch_attributes(path);
  if (!attributes || !S_ISREG(attributes->stx_mode)) return 0;
  return hash_text(fmt::format("{} {} {} {}", attributes->stx_ino, attributes->stx_size, attributes->stx_mtime.tv_sec,
                               attributes->stx_mtime.tv_nsec));
}

std::uint64_t require_same_contents(const parallel::Communicator& comm, const std::string& path) {
  const std::uint64_t version = get_file_version(path);
  const std::vector<std::uint64_t> versions = comm.all_gather(std::vector{version});
  if (std::ranges::contains(versions, std::uint64_t{0}) || std::ranges::count(versions, version) == comm.size())
    return version;

  // The ranks that see one version compute its digest together.
  const auto group =
      parallel::Subcommunicator::split(comm, static_cast<int>(std::ranges::find(versions, version) - versions.begin()));
  std::uint64_t digest = 0;
  comm.run_collectively([&] { digest = compute_digest(group, path, 0); });
  const std::vector<std::uint64_t> digests = comm.all_gather(std::vector{digest});
  if (const auto last_equal = std::ranges::adjacent_find(digests, std::not_equal_to()); last_equal != digests.end()) {
    throw_input_error(
        "ranks 0 and {} see different contents in {}; wait until it is completely written, or copy it to every node",
        last_equal - digests.begin() + 1, path);
  }
  return version;
}

void require_unchanged(const parallel::Communicator& comm, const std::string& path, std::uint64_t version) {
  if (comm.any(get_file_version(path) != version))
    throw_input_error("{} changed while it was being read; wait until it is completely written", path);
}

std::string digest_file(const parallel::Communicator& comm, const std::string& path) {
  const Location location(path);
  const std::uint64_t version = require_same_contents(comm, location.file_path);
  comm.run_collectively([&] {
    require_readable(location.file_path);
    if (!fs::is_regular_file(location.file_path))
      throw_input_error("{} is not a regular file, so a run on it cannot be resumed; save it first", path);
  });
  const std::uint64_t digest = compute_digest(comm, location.file_path, hash_text(location.dataset));
  require_unchanged(comm, location.file_path, version);
  return fmt::format("{:016x}", digest);
}

}  // namespace posterium::io
