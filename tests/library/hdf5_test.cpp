#include <hdf5.h>

#include "library/support.hpp"
#include "posterium/io/model_file.hpp"

namespace posterium::tests {
namespace {

using testing::HasSubstr;

TEST(ModelFiles, PreserveTheHostsHdf5ErrorHandler) {
  H5E_auto2_t original_handler = nullptr;
  void* original_data = nullptr;
  H5Eget_auto2(H5E_DEFAULT, &original_handler, &original_data);
  int call_count = 0;
  H5Eset_auto2(H5E_DEFAULT, [](hid_t, void* count) { return ++*static_cast<int*>(count); }, &call_count);

  io::ModelFile{"{}", {{"group/values", get_local_rows(sample_normal(5, 2, 0))}}}.write(get_comm(),
                                                                                        get_temp_path("host.h5"));
  io::ModelFile::read(get_comm(), get_temp_path("host.h5"));
  EXPECT_THAT(capture_error([] { io::ModelFile::read(get_comm(), write_temp_file("text.h5", "text")); }),
              HasSubstr("not HDF5"));
  EXPECT_EQ(call_count, 0);
  EXPECT_LT(H5Fclose(H5I_INVALID_HID), 0);
  EXPECT_EQ(call_count, 1);
  H5Eset_auto2(H5E_DEFAULT, original_handler, original_data);
}

}  // namespace
}  // namespace posterium::tests
