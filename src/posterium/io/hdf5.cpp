#include "posterium/io/hdf5.hpp"

#include <hdf5.h>

#include <cstring>
#include <functional>

#include "posterium/core/error.hpp"
#include "posterium/io/source.hpp"

namespace posterium::io {
namespace {

static_assert(std::is_same_v<hid_t, std::int64_t>);

/// Disables HDF5's error handler, which belongs to the host program, and restores it on destruction. This is
/// H5E_BEGIN_TRY made exception-safe.
class ErrorHandlerGuard {
 public:
  ErrorHandlerGuard() {
    unsigned is_version_2 = 0;
    H5Eauto_is_v2(H5E_DEFAULT, &is_version_2);
#ifndef H5_NO_DEPRECATED_SYMBOLS
    if (is_version_2 == 0) {
      H5E_auto1_t handler = nullptr;
      H5Eget_auto1(&handler, &client_data_);
      H5Eset_auto1(nullptr, nullptr);
      restore_handler_ = [handler](void* client_data) { H5Eset_auto1(handler, client_data); };
      return;
    }
#endif
    H5E_auto2_t handler = nullptr;
    H5Eget_auto2(H5E_DEFAULT, &handler, &client_data_);
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
    restore_handler_ = [handler](void* client_data) { H5Eset_auto2(H5E_DEFAULT, handler, client_data); };
  }
  ErrorHandlerGuard(const ErrorHandlerGuard&) = delete;
  ErrorHandlerGuard& operator=(const ErrorHandlerGuard&) = delete;
  ~ErrorHandlerGuard() { restore_handler_(client_data_); }

 private:
  std::function<void(void*)> restore_handler_;
  void* client_data_ = nullptr;
};

/// Many cluster file systems have no locks. The 1.8 format puts a checksum on every header.
Hdf5Id make_access_properties() {
  Hdf5Id properties(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_file_locking(properties, false, true);
  H5Pset_libver_bounds(properties, H5F_LIBVER_V18, H5F_LIBVER_LATEST);
  return properties;
}

/// Without timestamps, equal contents give equal bytes.
Hdf5Id make_creation_properties(hid_t property_class) {
  Hdf5Id properties(H5Pcreate(property_class));
  H5Pset_obj_track_times(properties, false);
  return properties;
}

}  // namespace

void initialize_hdf5() {
  H5dont_atexit();
  H5open();
}

Hdf5Id::~Hdf5Id() {
  if (id_ < 0) return;
  const ErrorHandlerGuard guard;
  H5Idec_ref(id_);
}

template <class Status>
Status Hdf5File::check_status(Status status) const {
  if (status < 0) throw_input_error("{}", error_message_);
  return status;
}

Hdf5File::Hdf5File(std::int64_t id, std::string error_message)
    : error_message_(std::move(error_message)), file_(adopt_id(id)) {}

Hdf5File Hdf5File::open(const std::string& path) {
  const ErrorHandlerGuard guard;
  require_readable(path);
  return {H5Fopen(path.c_str(), H5F_ACC_RDONLY, make_access_properties()),
          fmt::format("{} is truncated, damaged or not HDF5; copy or create it again", path)};
}

Hdf5File Hdf5File::create(const std::string& path, const std::string& display_path) {
  const ErrorHandlerGuard guard;
  return {H5Fcreate(path.c_str(), H5F_ACC_TRUNC, make_creation_properties(H5P_FILE_CREATE), make_access_properties()),
          fmt::format("cannot write {}; is the disk full?", display_path)};
}

std::vector<std::string> Hdf5File::list_datasets() const {
  const ErrorHandlerGuard guard;
  std::vector<std::string> names;
  const auto append_name = [](hid_t, const char* name, const H5L_info_t*, void* name_list) {
    static_cast<std::vector<std::string>*>(name_list)->push_back(std::string("/") + name);
    return 0;
  };
  check_status(H5Lvisit(file_, H5_INDEX_NAME, H5_ITER_INC, append_name, &names));
  std::erase_if(names, [&](const std::string& name) {
    const H5T_class_t type_class =
        H5Tget_class(Hdf5Id(H5Dget_type(Hdf5Id(H5Dopen2(file_, name.c_str(), H5P_DEFAULT)))));
    return type_class != H5T_INTEGER && type_class != H5T_FLOAT;
  });
  return names;
}

std::vector<Index> Hdf5File::get_shape(const std::string& dataset) const {
  const ErrorHandlerGuard guard;
  const Hdf5Id space = adopt_id(H5Dget_space(adopt_id(H5Dopen2(file_, dataset.c_str(), H5P_DEFAULT))));
  std::vector<hsize_t> extents(check_status(H5Sget_simple_extent_ndims(space)));
  check_status(H5Sget_simple_extent_dims(space, extents.data(), nullptr));
  return {extents.begin(), extents.end()};
}

bool Hdf5File::has_integer_type(const std::string& dataset) const {
  const ErrorHandlerGuard guard;
  return H5Tget_class(adopt_id(H5Dget_type(adopt_id(H5Dopen2(file_, dataset.c_str(), H5P_DEFAULT))))) == H5T_INTEGER;
}

Matrix Hdf5File::read_transposed(const std::string& dataset, Range rows) const {
  const ErrorHandlerGuard guard;
  const std::vector<Index> extents = get_shape(dataset);
  Matrix values(std::reduce(extents.begin() + 1, extents.end(), Index{1}, std::multiplies()), rows.size());
  if (values.size() == 0) return values;
  std::vector<hsize_t> start(extents.size());
  std::vector<hsize_t> count(extents.begin(), extents.end());
  start[0] = rows.begin;
  count[0] = rows.size();
  const Hdf5Id dataset_id = adopt_id(H5Dopen2(file_, dataset.c_str(), H5P_DEFAULT));
  const Hdf5Id file_space = adopt_id(H5Dget_space(dataset_id));
  check_status(H5Sselect_hyperslab(file_space, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
  const Hdf5Id memory_space = adopt_id(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr));
  check_status(H5Dread(dataset_id, H5T_NATIVE_DOUBLE, memory_space, file_space, H5P_DEFAULT, values.data()));
  return values;
}

bool Hdf5File::has_attribute(const std::string& object, const std::string& attribute) const {
  const ErrorHandlerGuard guard;
  return check_status(H5Aexists_by_name(file_, object.c_str(), attribute.c_str(), H5P_DEFAULT)) > 0;
}

std::vector<std::string> Hdf5File::read_string_attribute(const std::string& object,
                                                         const std::string& attribute) const {
  const ErrorHandlerGuard guard;
  if (!has_attribute(object, attribute)) return {};
  const Hdf5Id attribute_id =
      adopt_id(H5Aopen_by_name(file_, object.c_str(), attribute.c_str(), H5P_DEFAULT, H5P_DEFAULT));
  const Hdf5Id type = adopt_id(H5Aget_type(attribute_id));
  if (H5Tget_class(type) != H5T_STRING) return {};
  const std::size_t count = check_status(H5Sget_simple_extent_npoints(adopt_id(H5Aget_space(attribute_id))));
  std::vector<std::string> strings(count);
  if (H5Tis_variable_str(type) > 0) {
    std::vector<char*> pointers(count);
    check_status(H5Aread(attribute_id, type, static_cast<void*>(pointers.data())));
    for (std::size_t i = 0; i < count; ++i) {
      if (pointers[i] != nullptr) strings[i] = pointers[i];
      H5free_memory(pointers[i]);
    }
    return strings;
  }
  const std::size_t length = H5Tget_size(type);
  std::string buffer(count * length, '\0');
  check_status(H5Aread(attribute_id, type, buffer.data()));
  for (std::size_t i = 0; i < count; ++i) strings[i].assign(&buffer[i * length], strnlen(&buffer[i * length], length));
  return strings;
}

Index Hdf5File::allocate_dataset(const std::string& dataset, Index row_count, Index column_count, Precision precision) {
  const ErrorHandlerGuard guard;
  const Hdf5Id creation_properties = make_creation_properties(H5P_DATASET_CREATE);
  check_status(H5Pset_alloc_time(creation_properties, H5D_ALLOC_TIME_EARLY));
  check_status(H5Pset_fill_time(creation_properties, H5D_FILL_TIME_NEVER));
  // Groups that HDF5 creates implicitly would have timestamps.
  for (std::size_t slash = dataset.find('/', 1); slash != std::string::npos; slash = dataset.find('/', slash + 1)) {
    const std::string group = dataset.substr(0, slash);
    if (check_status(H5Lexists(file_, group.c_str(), H5P_DEFAULT)) > 0) continue;
    adopt_id(H5Gcreate2(file_, group.c_str(), H5P_DEFAULT, make_creation_properties(H5P_GROUP_CREATE), H5P_DEFAULT));
  }
  const std::array extents{static_cast<hsize_t>(row_count), static_cast<hsize_t>(column_count)};
  const Hdf5Id space = adopt_id(H5Screate_simple(2, extents.data(), nullptr));
  const Hdf5Id dataset_id = adopt_id(H5Dcreate2(file_, dataset.c_str(),
                                                precision == Precision::float32 ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE,
                                                space, H5P_DEFAULT, creation_properties, H5P_DEFAULT));
  return row_count == 0 || column_count == 0 ? 0 : check_status(static_cast<Index>(H5Dget_offset(dataset_id)));
}

void Hdf5File::write_string_attribute(const std::string& object, const std::string& attribute,
                                      const std::vector<std::string>& strings) {
  const ErrorHandlerGuard guard;
  const std::size_t length = std::ranges::max(strings, {}, &std::string::size).size() + 1;
  std::string buffer;
  for (const std::string& text : strings) buffer.append(text).append(length - text.size(), '\0');
  const Hdf5Id type = adopt_id(H5Tcopy(H5T_C_S1));
  check_status(H5Tset_size(type, length));
  check_status(H5Tset_cset(type, H5T_CSET_UTF8));
  const hsize_t count = strings.size();
  const Hdf5Id space = adopt_id(H5Screate_simple(1, &count, nullptr));
  const Hdf5Id attribute_id = adopt_id(
      H5Acreate_by_name(file_, object.c_str(), attribute.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  check_status(H5Awrite(attribute_id, type, buffer.data()));
}

void Hdf5File::flush() {
  const ErrorHandlerGuard guard;
  check_status(H5Fflush(file_, H5F_SCOPE_LOCAL));
}

}  // namespace posterium::io
