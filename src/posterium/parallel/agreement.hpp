#pragma once

#include <fmt/format.h>

#include <initializer_list>
#include <optional>
#include <utility>

#include "posterium/parallel/communicator.hpp"

namespace posterium::parallel {

/// The name of an argument of a collective call, and its value formatted as text.
struct Argument {
  template <class T>
  Argument(const char* argument_name, const T& value) : name(argument_name), text(format_value(value)) {}

  const char* name;
  std::string text;

 private:
  template <class T>
  static std::string format_value(const T& value) {
    if constexpr (std::is_enum_v<T>)
      return std::to_string(std::to_underlying(value));
    else
      return fmt::to_string(value);
  }
  template <class T>
  static std::string format_value(const std::optional<T>& value) {
    return value ? format_value(*value) : "unset";
  }
  template <class T>
  static std::string format_value(const std::vector<T>& values) {
    std::string joined;
    for (const T& value : values) joined += (joined.empty() ? "" : ",") + format_value(value);
    return joined;
  }
};

/// Throws an input error on every rank unless all ranks pass the same `arguments`. A later rank-local check of those
/// values then has the same outcome on every rank. Collective.
void require_agreement(const Communicator& comm, std::initializer_list<Argument> arguments);

}  // namespace posterium::parallel
