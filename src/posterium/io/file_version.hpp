#pragma once

#include <cstdint>
#include <string>

#include "posterium/parallel/communicator.hpp"

namespace posterium::io {

/// Makes this node see the current state of `path`. An NFS client caches attributes and directory entries for up to a
/// minute, and would miss a file that another node has just created, replaced or removed.
void revalidate_path(const std::string& path);

/// A hash of the inode number, size and modification time, after `revalidate_path`; 0 unless `path` is a regular file.
std::uint64_t get_file_version(const std::string& path);

/// Call before opening `path`. Rejects it if ranks see different contents; identical node-local copies are accepted.
/// Returns this rank's version, for `require_unchanged`. A missing file is left for the reader to report. Collective.
std::uint64_t require_same_contents(const parallel::Communicator& comm, const std::string& path);

/// Call after opening `path`. Rejects it if it has been replaced or modified since `version` was taken. Collective.
void require_unchanged(const parallel::Communicator& comm, const std::string& path, std::uint64_t version);

/// A digest of a file's uncompressed bytes, the same at any rank count. Checkpoints store it, so it must never change.
/// Collective.
std::string digest_file(const parallel::Communicator& comm, const std::string& path);

}  // namespace posterium::io
