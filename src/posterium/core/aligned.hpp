#pragma once

#include <cstddef>
#include <new>
#include <vector>

namespace posterium {

/// A load that spans two cache lines costs two loads. Every unaligned 512-bit load spans two.
inline constexpr std::size_t cache_line_bytes = 64;

template <class T>
struct CacheAlignedAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming): the standard's name

  CacheAlignedAllocator() = default;
  template <class U>
  explicit CacheAlignedAllocator(const CacheAlignedAllocator<U>&) {}

  T* allocate(std::size_t count) {
    return static_cast<T*>(::operator new(count * sizeof(T), std::align_val_t{cache_line_bytes}));
  }
  void deallocate(T* pointer, std::size_t) { ::operator delete(pointer, std::align_val_t{cache_line_bytes}); }
  bool operator==(const CacheAlignedAllocator&) const = default;
};

/// A `std::vector` whose first element is aligned to `cache_line_bytes`.
template <class T>
using AlignedVector = std::vector<T, CacheAlignedAllocator<T>>;

}  // namespace posterium
