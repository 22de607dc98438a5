#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "posterium/parallel/communicator.hpp"

namespace posterium::io {

/// Forwards byte ranges of a file to the ranks that write them: the exchange phase of two-phase I/O.
class WriteAggregator {
 public:
  using WriteFunction = std::function<void(std::string_view bytes, Index offset)>;

  explicit WriteAggregator(const parallel::Communicator& comm) : comm_(comm), queues_(comm.size()) {}

  /// Copies `bytes` for `writer_rank`, which is another rank, to write at `offset`. Thread-safe and not collective.
  void enqueue(int writer_rank, std::string_view bytes, Index offset);
  /// Sends all queued ranges, and calls `write` for each that this rank receives. It holds the ranges of only one
  /// sender at a time. If `write` throws on any rank, all ranks throw. Collective.
  void flush(const WriteFunction& write);

 private:
  struct Queue {
    std::mutex mutex;
    std::string records;  ///< Each record is a `Range` of file offsets, followed by its bytes.
  };

  parallel::Communicator comm_;
  std::vector<Queue> queues_;
  std::string receive_buffer_;
};

}  // namespace posterium::io
