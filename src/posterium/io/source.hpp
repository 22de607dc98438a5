#pragma once

#include <cstdio>

#include "posterium/parallel/communicator.hpp"

namespace posterium::io {

enum class FileKind { text, npy, hdf5 };

/// A parsed table path: `table.csv.gz`, `array.npy`, `file.h5` or `file.h5:/dataset`.
struct Location {
  explicit Location(const std::string& path);

  std::string file_path;
  std::string dataset;  ///< Empty unless the path names an HDF5 dataset.
  FileKind kind = FileKind::text;
};

/// Throws if `path` is unreadable or is a directory.
void require_readable(const std::string& path);

/// Whether `bytes` start with an IDX magic number.
bool is_idx(std::string_view bytes);

/// The contents of a file. An uncompressed regular file is memory-mapped, so only the pages in use are resident.
class FileBytes {
 public:
  static constexpr Index default_max_buffer_bytes = 64 << 20;

  FileBytes() = default;
  /// Reads a file or a pipe, decompresses gzip, and converts text from `encoding` to UTF-8. A result larger than
  /// `max_buffer_bytes` is spilled to one unlinked temporary file on each node. Collective.
  static FileBytes load(const parallel::Communicator& comm, const std::string& path,
                        Index max_buffer_bytes = default_max_buffer_bytes, const std::string& encoding = "");

  /// Releases the resident pages of a memory-mapped file. The view stays valid.
  void release_pages() const;
  std::string_view view() const { return view_; }

 private:
  FileBytes(std::FILE* file, const std::string& path);

  std::shared_ptr<void> owner_;
  std::string_view view_;
  bool is_mapped_ = false;
};

}  // namespace posterium::io
