#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace posterium {

/// The category of an `Error`. Each value is the exit code of the command-line program.
enum class ErrorCode {
  input = 2,         ///< Invalid data, options or files, or insufficient resources.
  numerical = 3,     ///< A factorization or an iterative method failed.
  interrupted = 75,  ///< A signal or a time limit stopped the job, which can resume from its checkpoint.
};

/// An error that the user can correct. A collective function throws the same `Error` on every rank.
class Error : public std::runtime_error {
 public:
  /// `code` is the category. `message` is returned by `what()`, and states the cause and any remedy.
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode get_code() const { return code_; }

 private:
  ErrorCode code_;
};

/// Throws an `ErrorCode::input` error on this rank, with the message `fmt::format(format, args...)`.
template <class... Args>
[[noreturn]] void throw_input_error(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorCode::input, fmt::format(format, std::forward<Args>(args)...));
}

/// Throws an `ErrorCode::numerical` error on this rank, with the message `fmt::format(format, args...)`.
template <class... Args>
[[noreturn]] void throw_numerical_error(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorCode::numerical, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace posterium
