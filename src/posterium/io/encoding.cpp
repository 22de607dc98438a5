#include "posterium/io/encoding.hpp"

#include <iconv.h>

#include <bit>
#include <cerrno>
#include <cstdint>

#include "posterium/core/text.hpp"

namespace posterium::io {
namespace {

/// The length of the multibyte character that starts `text`, or 0 if it is invalid (RFC 3629).
std::size_t get_character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const std::size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7FU >> length);
  for (const unsigned char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3FU);
  }
  constexpr std::array<char32_t, 5> min_code{0, 0, 0x80, 0x800, 0x10000};
  return code >= min_code[length] && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF) ? length : 0;
}

}  // namespace

std::size_t find_invalid_utf8(std::string_view text) {
  constexpr std::size_t block_size = 256;
  for (std::size_t offset = 0; offset < text.size();) {
    const std::size_t end = std::min(offset + block_size, text.size());
    unsigned char bits = 0;  // This loop vectorizes, so ASCII blocks cost little.
    for (std::size_t i = offset; i < end; ++i) bits |= static_cast<unsigned char>(text[i]);
    if (bits < 0x80) offset = end;
    while (offset < end) {
      const bool is_ascii = static_cast<unsigned char>(text[offset]) < 0x80;
      const std::size_t length = is_ascii ? 1 : get_character_length(text.substr(offset));
      if (length == 0) return offset;
      offset += length;
    }
  }
  return std::string_view::npos;
}

void throw_invalid_utf8(const std::string& path, Index line) {
  throw_input_error("{}, line {}: the text is not valid UTF-8; name its encoding, as in --encoding cp1252", path, line);
}

Transcoder::Transcoder(std::string encoding, std::string path)
    : encoding_(std::move(encoding)), path_(std::move(path)) {
  iconv_t descriptor = iconv_open("UTF-8", encoding_.c_str());
  if (std::bit_cast<std::intptr_t>(descriptor) == -1)
    throw_input_error("--encoding: {} is unknown; iconv --list prints the valid names", quote_text(encoding_));
  descriptor_.reset(descriptor, iconv_close);
}

void Transcoder::convert(std::string_view chunk, std::string& output) {
  pending_ += chunk;
  char* input = pending_.data();
  std::size_t input_size = pending_.size();
  // A byte becomes at most four characters of three bytes each (in TSCII).
  const std::size_t capacity = 12 * input_size + 16;
  const std::size_t start = output.size();
  bool is_valid = true;
  output.resize_and_overwrite(start + capacity, [&](char* buffer, std::size_t) {
    char* end = buffer + start;
    std::size_t available = capacity;
    const auto status = iconv(descriptor_.get(), pending_.empty() ? nullptr : &input, &input_size, &end, &available);
    is_valid = status != SIZE_MAX || (errno == EINVAL && !chunk.empty());
    return end - buffer;
  });
  line_ += std::ranges::count(std::string_view(output).substr(start), '\n');
  if (!is_valid)
    throw_input_error("{}, line {}: the text is not valid {}; correct --encoding", path_, line_, encoding_);
  pending_.erase(0, pending_.size() - input_size);
}

}  // namespace posterium::io
