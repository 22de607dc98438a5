#pragma once

#include "posterium/io/record_sample.hpp"

namespace posterium::io {

/// Returns `format.separator` or, if that is empty, the separator that gives the most records equal field counts.
char detect_separator(std::string_view text, Dialect dialect, const Format& format, const std::string& path);

/// Sets the decimal mark and the digit grouping of `dialect`, from `format`, from the data `rows`, or from training.
/// Returns the conventions that a model stores.
LearnedDialect detect_decimal(std::span<const SampledRecord> rows, std::span<const std::string> names,
                              const Format& format, Dialect& dialect);

}  // namespace posterium::io
