#include "posterium/backend/accelerator.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <set>

#include "posterium/backend/device/device_backend.hpp"
#include "posterium/core/error.hpp"
#include "posterium/core/random.hpp"

namespace posterium::backend {
namespace {

constexpr const char* module_variable = "POSTERIUM_CUDA_MODULE";

// A process drives one GPU, for all its contexts.
device::Runtime* runtime = nullptr;
std::optional<device::DeviceBackend> device_backend;

std::uint64_t get_device_id() { return hash_text(runtime->get_properties().uuid); }

/// cuBLAS and cuSOLVER take a second to load, and most machines lack them, so only a module links them.
device::Runtime& load_runtime(int node_rank) {
  const char* path = std::getenv(module_variable);
  void* module = dlopen(path != nullptr ? path : "libposterium_cuda.so", RTLD_NOW | RTLD_LOCAL);
  void* factory = module != nullptr ? dlsym(module, device::runtime_factory_name) : nullptr;
  if (factory == nullptr) throw_input_error("the CUDA module cannot be loaded: {}", dlerror());
  return *reinterpret_cast<device::RuntimeFactory*>(factory)(node_rank);
}

}  // namespace

Backend* find_accelerator(const parallel::Context& context, double cpu_seconds) {
  using enum parallel::Device;
  if (context.device == cpu || (context.device == automatic && cpu_seconds < 2 * accelerator_startup_seconds))
    return nullptr;
  const parallel::Communicator& comm = context.comm;
  // The CUDA runtime has not been validated on a GPU, so `auto` uses only a module that the user names.
  if (context.device == automatic && comm.any(std::getenv(module_variable) == nullptr)) return nullptr;
  const auto node = parallel::Subcommunicator::split_by_node(comm);
  try {
    comm.run_collectively([&] {
      if (runtime == nullptr) runtime = &load_runtime(node.rank());
    });
  } catch (const Error& error) {
    if (context.device == cuda) throw_input_error("--device cuda needs a usable GPU, but {}", error.what());
    return nullptr;
  }
  const std::uint64_t device_id = get_device_id();
  const auto sharing_rank_count = std::ranges::count(node.all_gather(std::vector{device_id}), device_id);
  if (!device_backend) device_backend.emplace(*runtime, static_cast<int>(sharing_rank_count));
  node.barrier();  // No rank allocates before all have measured the free memory.
  return &*device_backend;
}

Index count_gpus(const parallel::Context& context) {
  if (!context.has_chosen_gpu) return 0;
  const std::vector<std::uint64_t> device_ids = context.comm.all_gather(std::vector{get_device_id()});
  return std::ssize(std::set(device_ids.begin(), device_ids.end()));
}

}  // namespace posterium::backend
