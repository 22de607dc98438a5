#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "posterium/io/write_aggregator.hpp"
#include "posterium/parallel/communicator.hpp"

namespace posterium::io {

/// Whether `path` is standard output, a pipe or a device.
bool is_stream_path(const std::string& path);

/// Throws if `path` is one of `inputs` or cannot be written. An empty path is standard output. Collective.
void require_writable(const parallel::Communicator& comm, const std::string& path,
                      const std::vector<std::string>& inputs);

/// A file that all ranks write, and that appears atomically: it is a temporary file beside its path until `commit`.
/// Standard output (an empty path), pipes and devices are streams, which rank 0 writes in order.
///
/// An NFS client writes back whole pages, so two clients that write parts of one page erase each other's bytes. Each
/// page is therefore written through only one page cache, and other ranks forward their bytes to the page's writer.
///
/// Every function but the accessors is collective.
class OutputFile {
 public:
  /// A multiple of the page size on x86, Arm and POWER.
  static constexpr Index page_bytes = 1 << 16;

  /// With a `tag`, the temporary file has a name that a later run can find. That run reopens it if it has at least
  /// `min_resume_bytes` bytes, which must be positive.
  OutputFile(const parallel::Communicator& comm, std::string path, const std::string& tag = "",
             Index min_resume_bytes = 0);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  bool is_stream() const { return temporary_path_.empty(); }
  /// The temporary file, in which a library on rank 0 may write metadata.
  const std::string& get_temporary_path() const { return temporary_path_; }

  /// Sets the position of the next `append` to rank 0's `offset`.
  void seek(Index offset);
  /// Writes every rank's bytes, in rank order.
  void append(std::string_view local_bytes);
  /// Writes every rank's rows as row-major doubles.
  void append(View rows);

  /// Assigns writers to the `byte_count` bytes after the position, for `write_ahead`.
  void begin_random_access(Index byte_count);
  /// Writes at `distance` bytes after the position. Thread-safe and not collective.
  void write_ahead(std::string_view bytes, Index distance);
  /// Whether `write_ahead` holds bytes in memory until `flush`.
  bool is_buffered() const { return !has_single_cache_; }
  void flush();

  /// Whether an earlier run's temporary file was reopened.
  bool is_resumed() const { return is_resumed_; }
  Index get_position() const { return position_; }
  /// Makes all writes durable, and keeps the temporary file if this run ends without a `commit`.
  void preserve();
  /// Discards the bytes after the position.
  void truncate();
  void commit();

 private:
  void open_on_root(const std::string& tag, Index min_resume_bytes);
  void open_on_other_ranks();
  int get_writer_rank(Index offset) const;
  void write(std::string_view bytes, Index offset) const;
  void write_or_forward(int writer_rank, std::string_view bytes, Index offset);
  void append_through_root(std::string_view local_bytes);
  [[noreturn]] void throw_write_error() const;

  parallel::Communicator comm_;
  WriteAggregator aggregator_;
  std::string path_;
  std::string target_path_;
  std::string temporary_path_;
  int descriptor_ = -1;
  Index position_ = 0;
  Range striped_range_;            ///< The whole pages of the random-access region.
  bool is_shared_ = false;         ///< Every rank has the file open. Otherwise rank 0 writes all of it.
  bool has_single_cache_ = false;  ///< All ranks write through one page cache, so any may write any byte.
  bool is_resumed_ = false;
  bool is_preserved_ = false;
};

}  // namespace posterium::io
