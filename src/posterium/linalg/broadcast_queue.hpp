#pragma once

#include "posterium/linalg/dense_backend.hpp"
#include "posterium/parallel/communicator.hpp"

namespace posterium::linalg {

/// Nonblocking broadcasts of matrices in a back end's memory, staged through the host if MPI cannot address it.
class BroadcastQueue {
 public:
  explicit BroadcastQueue(DenseBackend& backend) : backend_(backend) {}

  /// Starts a broadcast of the contiguous matrix `values` from rank `root` of `comm`. Collective.
  void start_broadcast(MutableView values, int root, const parallel::Communicator& comm);
  /// Completes every broadcast that was started.
  void wait_all();

 private:
  struct StagedMatrix {
    Matrix host;
    MutableView target;  ///< Empty on the root.
  };

  DenseBackend& backend_;
  std::vector<MPI_Request> requests_;
  std::vector<StagedMatrix> staged_;
};

}  // namespace posterium::linalg
