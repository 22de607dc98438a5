#pragma once

#include <memory>

#include "posterium/parallel/communicator.hpp"

namespace posterium::linalg {

/// A rank's view of distributed items, one per column. Local indices number the owned items first, and then the ghosts,
/// which are copies of other ranks' items.
struct GhostedColumns {
  View owned;
  Matrix ghosts;

  std::span<const double> operator[](Index local_index) const {
    return local_index < owned.cols() ? owned.col(local_index) : ghosts.col(local_index - owned.cols());
  }
};

/// A ghost exchange by point-to-point messages. The constructor and both exchanges are collective.
class Halo {
 public:
  /// This rank owns `owned_count` items, and global indices are in rank order. `ghost_indices` lists the global indices
  /// of the other ranks' items that this rank reads.
  Halo(const parallel::Communicator& comm, Index owned_count, const std::vector<Index>& ghost_indices);
  Halo(Halo&&) noexcept;
  Halo& operator=(Halo&&) noexcept;
  ~Halo();

  Index get_ghost_count() const { return ghost_count_; }
  /// Receives the ghosts' values from their owners. `owned` has one column per owned item, and must outlive the result.
  GhostedColumns fetch_ghosts(View owned) const;
  /// The reverse exchange: adds each column of `ghosts` to its owner's column of `owned`.
  void accumulate_ghosts(View ghosts, MutableView owned) const;

 private:
  struct Exchange;
  std::unique_ptr<Exchange> exchange_;
  Index ghost_count_;
};

}  // namespace posterium::linalg
