#pragma once

#include <nlohmann/json.hpp>

#include <tuple>

/// Converts a struct by a tuple of (key, pointer to member) pairs. The keys are part of a file format, so they are
/// literals that stay when a member is renamed.
namespace posterium::io {

template <class T, class Fields>
void write_fields(const T& object, const Fields& fields, nlohmann::json& json) {
  std::apply([&](const auto&... field) { ((json[field.first] = object.*field.second), ...); }, fields);
}

/// A member whose key an older model lacks keeps its value.
template <class T, class Fields>
void read_fields(const nlohmann::json& json, const Fields& fields, T& object) {
  std::apply(
      [&](const auto&... field) { ((object.*field.second = json.value(field.first, object.*field.second)), ...); },
      fields);
}

}  // namespace posterium::io
