#pragma once

#include <cstddef>
#include <string>

/// Under `ulimit -v` or `ulimit -d`, the libraries hang, abort or exit with 1 when an allocation fails. This module
/// turns each of those into exit code 2 and a message that names the limit.
namespace posterium::cli {

/// Exits with code 2 unless `bytes` more can be mapped. Safe on any thread, and before main().
void require_address_space(std::size_t bytes);

/// If there is a limit, exits with code 2 after `seconds`. Zero cancels the timeout.
void set_allocation_timeout(unsigned seconds);

/// The limit and how to work within it, or an empty string if there is no limit.
std::string describe_address_space_limit();

/// Whether there is a limit, and an allocation has just failed or is about to.
bool is_address_space_exhausted();

}  // namespace posterium::cli
