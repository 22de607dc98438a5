#pragma once

#include "posterium/io/source.hpp"
#include "posterium/io/table.hpp"

/// `Table` readers for arrays. Axis 0 indexes the rows; the other axes are flattened into columns in C order.
namespace posterium::io {

std::unique_ptr<Table> open_npy(const std::string& path, FileBytes bytes, const Format& format);
std::unique_ptr<Table> open_idx(const std::string& path, FileBytes bytes, const Format& format);
/// Reads the column names from the dataset's `columns` attribute, if it has one.
std::unique_ptr<Table> open_hdf5(const std::string& path, const Format& format);

}  // namespace posterium::io
