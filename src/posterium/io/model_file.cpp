#include "posterium/io/model_file.hpp"

#include <nlohmann/json.hpp>

#include <bit>

#include "posterium/core/error.hpp"
#include "posterium/core/random.hpp"
#include "posterium/core/text.hpp"
#include "posterium/io/file_version.hpp"
#include "posterium/io/hdf5.hpp"
#include "posterium/io/output_file.hpp"

namespace posterium::io {
namespace {

/// Sums a hash of each entry and its global index, so the result does not depend on the row distribution. Collective.
std::string compute_checksum(const parallel::Communicator& comm, const ModelFile& model) {
  std::uint64_t sum = 0;
  for (const auto& [name, array] : model.arrays) {
    const Index first_row = comm.get_global_range(array.rows()).begin;
    for (Index j = 0; j < array.cols(); ++j) {
      const std::uint64_t key = mix_bits(hash_text(name) + j) + first_row;
      for (Index i = 0; i < array.rows(); ++i)
        sum += mix_bits(std::bit_cast<std::uint64_t>(array(i, j)) ^ mix_bits(key + i));
    }
  }
  return fmt::format("{:016x}", comm.sum(sum) + hash_text(model.description));
}

std::string read_root_attribute(const Hdf5File& file, const std::string& name) {
  const std::vector<std::string> strings = file.read_string_attribute("/", name);
  return strings.empty() ? "" : strings[0];
}

}  // namespace

std::string serialize_json(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string format_value(const Json& value) {
  if (value.is_string()) return value;
  if (value.is_number_float()) return fmt::format("{:.6g}", value.get<double>());
  if (!value.is_array()) return serialize_json(value);
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(item.is_array() ? "[" + format_value(item) + "]" : format_value(item));
  return format_name_list(items);
}

std::string to_stored_text(const std::string& text) { return Json::parse(serialize_json(text)); }

ModelFile ModelFile::read(const parallel::Communicator& comm, const std::string& path) {
  ModelFile model;
  std::string expected_checksum;
  const std::uint64_t file_version = require_same_contents(comm, path);
  comm.run_collectively([&] {
    const Hdf5File file = Hdf5File::open(path);
    const std::string version = read_root_attribute(file, "posterium_format");
    if (version.empty()) throw_input_error("{} is not a Posterium model; create one with posterium fit", path);
    model.version = static_cast<int>(std::clamp(parse_number(version).value_or(0), 0.0, 1e9));
    if (model.version < 1 || model.version > model_format_version) {
      throw_input_error("{} has format version {}, and this program reads up to {}; upgrade Posterium", path, version,
                        model_format_version);
    }
    model.description = read_root_attribute(file, "description");
    expected_checksum = read_root_attribute(file, "checksum");
    for (const std::string& dataset : file.list_datasets()) {
      const std::vector<Index> shape = file.get_shape(dataset);
      if (shape.empty()) throw_input_error("{} is damaged: its dataset {} is not a matrix", path, quote_text(dataset));
      model.arrays[dataset.substr(1)] = make_transposed(file.read_transposed(dataset, comm.share(shape[0])));
    }
  });
  require_unchanged(comm, path, file_version);
  if (comm.any(compute_checksum(comm, model) != expected_checksum))
    throw_input_error("{} is damaged: its checksum is wrong; copy or fit it again", path);
  return model;
}

void ModelFile::write(const parallel::Communicator& comm, const std::string& path, const std::string& tag) const {
  const std::string checksum = compute_checksum(comm, *this);
  std::map<std::string, Index> row_counts;
  std::map<std::string, Index> offsets;
  for (const auto& [name, array] : arrays) row_counts[name] = comm.sum(array.rows());

  OutputFile output(comm, path, tag);
  if (output.is_stream()) return;  // Such as /dev/null.
  comm.run_on_root([&] {
    Hdf5File file = Hdf5File::create(output.get_temporary_path(), path);
    file.write_string_attribute("/", "posterium_format", {std::to_string(model_format_version)});
    file.write_string_attribute("/", "description", {description});
    file.write_string_attribute("/", "checksum", {checksum});
    for (const auto& [name, array] : arrays)
      offsets[name] = file.allocate_dataset(name, row_counts[name], array.cols());
    file.flush();
  });
  for (const auto& [name, array] : arrays) {
    output.seek(offsets[name]);
    output.append(array);
  }
  output.commit();
}

}  // namespace posterium::io
