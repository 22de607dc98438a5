#include "posterium/parallel/agreement.hpp"

#include "posterium/core/random.hpp"
#include "posterium/core/text.hpp"

namespace posterium::parallel {

void require_agreement(const Communicator& comm, std::initializer_list<Argument> arguments) {
  std::vector<std::uint64_t> root_hashes;
  for (const Argument& argument : arguments) root_hashes.push_back(hash_text(argument.text));
  comm.broadcast(std::span(root_hashes));
  comm.run_collectively([&] {
    for (std::size_t index = 0; const Argument& argument : arguments) {
      if (hash_text(argument.text) == root_hashes[index++]) continue;
      throw_input_error("{} must be the same on every rank, but rank {} has {} and rank 0 has another value",
                        argument.name, comm.rank(), quote_text(argument.text));
    }
  });
}

}  // namespace posterium::parallel
