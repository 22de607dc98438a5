#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "posterium/core/range.hpp"

namespace posterium::io {

/// The offset of the first byte that is not valid UTF-8, or npos.
std::size_t find_invalid_utf8(std::string_view text);

[[noreturn]] void throw_invalid_utf8(const std::string& path, Index line);

/// Converts a stream of text to UTF-8 with iconv.
class Transcoder {
 public:
  /// `path` is for messages.
  Transcoder(std::string encoding, std::string path);

  /// Appends the converted `chunk` to `output`. An empty `chunk` ends the stream.
  void convert(std::string_view chunk, std::string& output);

 private:
  std::string encoding_;
  std::string path_;
  std::shared_ptr<void> descriptor_;
  std::string pending_;  ///< An incomplete character at the end of the previous chunk.
  Index line_ = 1;
};

}  // namespace posterium::io
