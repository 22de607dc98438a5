#include "posterium/io/raw_array.hpp"

#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <map>

#include "posterium/core/text.hpp"

namespace posterium::io {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view npy_magic = "\x93NUMPY";

/// IEEE 754's 16-bit format: a sign, five bits of exponent and ten of fraction.
struct Half {
  std::uint16_t bits;

  explicit operator double() const {
    const int exponent = (bits >> 10) & 31;
    const int fraction = bits & 1023;
    const double magnitude = std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
    return (bits >> 15 != 0 ? -1 : 1) * (exponent < 31 ? magnitude : fraction == 0 ? INFINITY : NAN);
  }
};

template <class T>
void read_elements(const char* source, Index stride_bytes, bool is_big_endian, std::span<double> out) {
  for (double& value : out) {
    std::array<char, sizeof(T)> bytes;
    std::memcpy(bytes.data(), source, sizeof(T));
    if (is_big_endian) std::ranges::reverse(bytes);
    value = static_cast<double>(std::bit_cast<T>(bytes));
    source += stride_bytes;
  }
}

/// Returns the text from the value of `key` to the end of `header`, which is a Python dictionary literal.
std::string_view find_header_value(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  return colon == std::string_view::npos ? std::string_view() : trim_whitespace(header.substr(colon + 1));
}

std::vector<Index> parse_shape(std::string_view text) {
  std::vector<Index> shape;
  for (Index extent = 0; text.starts_with('(') || text.starts_with(','); shape.push_back(extent)) {
    text = trim_whitespace(text.substr(1));
    const auto [number_end, error] = std::from_chars(text.data(), text.data() + text.size(), extent);
    if (error != std::errc() || extent < 0) break;
    text = trim_whitespace(text.substr(number_end - text.data()));
  }
  return text.starts_with(')') ? shape : std::vector<Index>{};
}

}  // namespace

RawArray RawArray::parse_npy(std::string_view bytes, const std::string& path) {
  if (bytes.size() < 12 || !bytes.starts_with(npy_magic))
    throw_input_error("{} is not a .npy file; write it with numpy.save", path);
  const std::size_t header_offset = bytes[npy_magic.size()] == 1 ? 10 : 12;
  std::uint32_t header_length = 0;
  std::memcpy(&header_length, &bytes[8], header_offset - 8);
  const std::string_view header = bytes.substr(header_offset, header_length);
  const std::string_view type = find_header_value(header, "'descr'").substr(0, 5);
  RawArray array(type.size() == 5 && type[4] == '\'' ? type.substr(1, 3) : "???",
                 parse_shape(find_header_value(header, "'shape'")), bytes.substr(header_offset + header.size()), path);
  array.is_fortran_order_ = find_header_value(header, "'fortran_order'").starts_with("True");
  return array;
}

RawArray RawArray::parse_idx(std::string_view bytes, const std::string& path) {
  constexpr std::array types{">u1", ">i1", "???", ">i2", ">i4", ">f4", ">f8"};
  const std::size_t axis_count = bytes.size() < 4 ? 0 : static_cast<unsigned char>(bytes[3]);
  if (bytes.size() < 4 + 4 * axis_count || bytes[2] < 8 || bytes[2] > 14)
    throw_input_error("{} is truncated; copy or save it again", path);
  Vector extents(axis_count);
  read_elements<std::uint32_t>(bytes.data() + 4, 4, true, extents);
  return {types[bytes[2] - 8], {extents.begin(), extents.end()}, bytes.substr(4 + 4 * axis_count), path};
}

RawArray::RawArray(std::string_view type, std::vector<Index> shape, std::string_view data, const std::string& path)
    : shape_(std::move(shape)),
      data_(data),
      item_bytes_(type[2] - '0'),
      has_integer_type_(type[1] != 'f'),
      is_big_endian_(type[0] == '>') {
  static const std::map<std::string_view, ReadFunction> readers{
      {"f8", read_elements<double>},        {"f4", read_elements<float>},         {"f2", read_elements<Half>},
      {"i8", read_elements<std::int64_t>},  {"i4", read_elements<std::int32_t>},  {"i2", read_elements<std::int16_t>},
      {"i1", read_elements<std::int8_t>},   {"u8", read_elements<std::uint64_t>}, {"u4", read_elements<std::uint32_t>},
      {"u2", read_elements<std::uint16_t>}, {"u1", read_elements<std::uint8_t>},  {"b1", read_elements<std::uint8_t>}};
  if (!readers.contains(type.substr(1))) {
    throw_input_error("{} is truncated, or holds a type that is not supported; save it as float64", path);
  }
  read_elements_ = readers.at(type.substr(1));
  if (shape_.empty()) throw_input_error("{} holds no rows", path);
  auto required_bytes = static_cast<double>(item_bytes_);
  for (const Index extent : shape_) required_bytes *= static_cast<double>(extent);
  if (required_bytes > static_cast<double>(data_.size()))
    throw_input_error("{} is truncated; copy or save it again", path);
}

void RawArray::read_column(Index column, Index first_row, std::span<double> out) const {
  if (out.empty()) return;
  Index row_length = 1;
  Index fortran_column = 0;
  for (Index axis = std::ssize(shape_) - 1; axis > 0; --axis) {
    fortran_column = fortran_column * shape_[axis] + column / row_length % shape_[axis];
    row_length *= shape_[axis];
  }
  const Index first_element =
      is_fortran_order_ ? fortran_column * shape_[0] + first_row : first_row * row_length + column;
  read_elements_(&data_[first_element * item_bytes_], (is_fortran_order_ ? 1 : row_length) * item_bytes_,
                 is_big_endian_, out);
}

std::string make_npy_header(Index row_count, Index column_count, Precision precision) {
  constexpr char header_length = 118;  // The data then start at byte 128.
  return fmt::format("{}{}{}{}{}{:<{}}\n", npy_magic, '\1', '\0', header_length, '\0',
                     fmt::format("{{'descr': '<f{}', 'fortran_order': False, 'shape': ({}, {}), }}",
                                 get_element_bytes(precision), row_count, column_count),
                     header_length - 1);
}

}  // namespace posterium::io
