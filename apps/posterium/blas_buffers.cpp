// Interposes OpenBLAS's buffer allocator with a free list, for two faults of version 0.3.21. It retries a failed mmap
// forever, even in its constructor. And it never reuses buffers beyond twice its thread limit, so that it terminates
// when more threads than that limit call it. Other BLAS libraries never call these functions.
#include <dlfcn.h>

#include <mutex>
#include <utility>

#include "address_space.hpp"

namespace {

constexpr std::size_t max_buffer_bytes = std::size_t{129} << 20;

constinit std::mutex free_list_mutex;
/// Each free buffer starts with a pointer to the next.
constinit void* free_list = nullptr;

}  // namespace

extern "C" void* blas_memory_alloc(int position) {
  const std::scoped_lock lock(free_list_mutex);
  if (free_list != nullptr) return std::exchange(free_list, *static_cast<void**>(free_list));
  posterium::cli::require_address_space(max_buffer_bytes);
  // Another thread can take that space before OpenBLAS maps it.
  posterium::cli::set_allocation_timeout(10);
  void* buffer = reinterpret_cast<void* (*)(int)>(dlsym(RTLD_NEXT, "blas_memory_alloc"))(position);
  posterium::cli::set_allocation_timeout(0);
  return buffer;
}

extern "C" void blas_memory_free(void* buffer) {
  const std::scoped_lock lock(free_list_mutex);
  *static_cast<void**>(buffer) = std::exchange(free_list, buffer);
}
