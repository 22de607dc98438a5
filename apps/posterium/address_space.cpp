#include "address_space.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "posterium/core/error.hpp"

namespace posterium::cli {
namespace {

using MessageBuffer = std::array<char, 256>;

rlim_t get_limit(int resource) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

rlim_t get_min_limit() { return std::min(get_limit(RLIMIT_AS), get_limit(RLIMIT_DATA)); }

bool can_map(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return memory != MAP_FAILED && munmap(memory, bytes) == 0;
}

/// Does not allocate, so that it works after an allocation has failed.
const char* format_limit(MessageBuffer& buffer) {
  if (get_min_limit() == RLIM_INFINITY) return "";
  *fmt::format_to_n(buffer.data(), buffer.size() - 1,
                    "; ulimit -{} allows {} kB per rank: raise it, or lower --threads and OMP_NUM_THREADS",
                    get_min_limit() == get_limit(RLIMIT_AS) ? 'v' : 'd', get_min_limit() / 1024)
       .out = 0;
  return buffer.data();
}

[[noreturn]] void exit_out_of_memory() {
  static std::atomic_flag is_exiting;
  while (is_exiting.test_and_set()) pause();
  // If rank 0 fails too, the launcher ends the other ranks during this delay, and the job prints one message.
  for (const char* name : {"PMIX_RANK", "PMI_RANK"}) {
    if (const char* rank = std::getenv(name); rank != nullptr && *rank != '0') sleep(3);
  }
  MessageBuffer limit;
  MessageBuffer message;
  const auto result =
      fmt::format_to_n(message.data(), message.size(), "posterium: out of memory{}\n", format_limit(limit));
  [[maybe_unused]] const auto written = write(STDERR_FILENO, message.data(), result.out - message.data());
  _exit(std::to_underlying(ErrorCode::input));
}

void handle_fatal_signal(int signal) {
  if (is_address_space_exhausted()) exit_out_of_memory();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// libgomp and OpenBLAS call exit(1) when they cannot create a thread or allocate.
void handle_exit(int status, void*) {
  if (status == EXIT_FAILURE && is_address_space_exhausted()) exit_out_of_memory();
}

void install_limit_handlers(int, char**, char** environment) {
  if (get_min_limit() == RLIM_INFINITY) return;
  environ = environment;  // libc has not set it yet.
  require_address_space(std::size_t{64} << 20);
  for (const int signal : {SIGABRT, SIGSEGV, SIGBUS}) std::signal(signal, handle_fatal_signal);
  std::signal(SIGALRM, [](int) { exit_out_of_memory(); });
  on_exit(handle_exit, nullptr);
}

// Runs before the constructors of the shared libraries, which allocate.
[[gnu::used, gnu::section(".preinit_array")]] constexpr auto startup_hook = install_limit_handlers;

}  // namespace

void require_address_space(std::size_t bytes) {
  if (!can_map(bytes)) exit_out_of_memory();
}

void set_allocation_timeout(unsigned seconds) {
  if (get_min_limit() != RLIM_INFINITY) alarm(seconds);
}

std::string describe_address_space_limit() {
  MessageBuffer buffer;
  return format_limit(buffer);
}

bool is_address_space_exhausted() {
  return get_min_limit() != RLIM_INFINITY && (errno == ENOMEM || !can_map(std::size_t{16} << 20));
}

}  // namespace posterium::cli
