#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>

namespace posterium::tests {

/// The name contains spaces, so that tests also check the quoting of paths.
inline std::string make_temp_directory() {
  std::string pattern = std::filesystem::temp_directory_path() / "posterium test XXXXXX";
  return mkdtemp(pattern.data());
}

inline void write_file(const std::string& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

/// Throws if `path` cannot be opened, so that two missing files never compare equal.
inline std::string read_file(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + path);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

}  // namespace posterium::tests
