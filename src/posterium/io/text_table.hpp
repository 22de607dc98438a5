#pragma once

#include "posterium/io/source.hpp"
#include "posterium/io/table.hpp"

namespace posterium::io {

/// Opens delimited text, which ranks and threads parse in parallel. `path` is for messages.
std::unique_ptr<Table> open_text(const std::string& path, FileBytes bytes, const Format& format);

}  // namespace posterium::io
