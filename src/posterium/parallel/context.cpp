#include "posterium/parallel/context.hpp"

#include "posterium/core/error.hpp"

namespace posterium::parallel {

Context::Context(const Communicator& communicator)
    : duplicate_(new Subcommunicator(Subcommunicator::duplicate(communicator))), comm(duplicate_->get_handle()) {}

void Context::require_cpu_allowed(std::string_view subject) const {
  if (device == Device::cuda) throw_input_error("{} runs only on the CPU; use --device auto or cpu", subject);
}

}  // namespace posterium::parallel
