#include <fmt/format.h>

#include "posterium/report/plot.hpp"

namespace posterium::report {

// The image is a 24-bit BMP data URL: a 26-byte header, then bottom-up BGR rows, each padded to a multiple of 4 bytes.
std::string make_image_element(std::span<const double> pixels, const std::vector<Index>& shape) {
  const Index height = shape[0];
  const Index width = shape[1];
  const Index channel_count = shape[2];
  const Index row_bytes = round_up(3 * width, 4);
  std::string bytes = "BM";
  for (const auto& [value, byte_count] : std::initializer_list<std::pair<Index, int>>{
           {26 + row_bytes * height, 4}, {0, 4}, {26, 4}, {12, 4}, {width, 2}, {height, 2}, {1, 2}, {24, 2}}) {
    for (int byte = 0; byte < byte_count; ++byte) bytes += static_cast<char>(value >> (8 * byte));
  }
  const Axis intensity_axis = Axis::make_enclosing("", pixels);
  for (Index row = height - 1; row >= 0; --row) {
    for (Index offset = 0; offset < row_bytes; ++offset) {
      const Index pixel = row * width + std::min(offset / 3, width - 1);
      const Index channel = channel_count >= 3 ? 2 - offset % 3 : 0;
      bytes +=
          static_cast<char>(static_cast<int>(255 * intensity_axis.normalize(pixels[pixel * channel_count + channel])));
    }
  }
  std::string html = R"(<img alt="" src="data:image/bmp,)";
  for (const char byte : bytes) html += fmt::format("%{:02x}", static_cast<unsigned char>(byte));
  return html + "\">";
}

}  // namespace posterium::report
