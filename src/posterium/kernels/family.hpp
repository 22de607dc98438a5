#pragma once

#include <span>

#include "posterium/formulas/kernel_family.hpp"

namespace posterium::kernels {

using formulas::KernelFamily;
using formulas::Pairing;

/// The registry of formulas/kernel_families-inl.hpp, in its order.
std::span<const KernelFamily> get_families();

/// The index in the registry of the family named `name`. Throws an input error that lists the choices if there is none.
int find_family_index(std::string_view name);

}  // namespace posterium::kernels
