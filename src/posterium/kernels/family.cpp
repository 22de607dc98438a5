#include "posterium/kernels/family.hpp"

#include "posterium/core/text.hpp"
#include "posterium/formulas/scalar.hpp"

namespace posterium::kernels {
namespace {

template <class... Families>
constexpr auto list_families(formulas::FamilyList<Families...>) {
  return std::array{Families::family...};
}

constexpr auto families = list_families(formulas::scalar::KernelFamilies{});

}  // namespace

std::span<const KernelFamily> get_families() { return families; }

int find_family_index(std::string_view name) {
  std::vector<std::string> names;
  for (const KernelFamily& family : families) {
    if (family.name == name) return static_cast<int>(names.size());
    names.emplace_back(family.name);
  }
  throw_input_error("unknown kernel term {}; choose from {}", quote_text(name), format_name_list(names));
}

}  // namespace posterium::kernels
