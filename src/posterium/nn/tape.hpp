#pragma once

#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "posterium/core/aligned.hpp"
#include "posterium/core/range.hpp"

namespace posterium::nn {

/// The offset and shape of one row-major weight matrix in a model's flat weight vector.
struct WeightSlot {
  Index offset = 0;
  Index rows = 0;
  Index cols = 0;

  Index size() const { return rows * cols; }
};

/// A row-major matrix and its gradient. Both are valid until their tape begins its next pass.
struct Node {
  float* data = nullptr;
  float* gradient = nullptr;  ///< Null if the node requires no gradient.
  Index rows = 0;
  Index cols = 0;
  bool has_gradient = false;  ///< While this is false, `gradient` is uninitialized.

  Index size() const { return rows * cols; }
  float* row(Index i) const { return data + i * cols; }
  /// For a backward step that writes the whole gradient. Returns true if it must accumulate, false if it must assign.
  bool mark_gradient_written() { return std::exchange(has_gradient, true); }
  /// For a backward step that only accumulates. Returns `gradient`, which the first call sets to zero.
  float* get_gradient_accumulator();
};

using Tensor = Node*;

/// Reverse-mode automatic differentiation. Tensors and backward steps live in an arena that every pass reuses, so
/// training does not allocate after its first steps. Each thread needs its own tape.
class Tape {
 public:
  /// Invalidates the tensors of the previous pass. `weights` is the flat weight vector, and `backward` accumulates into
  /// `gradients`, which has the same layout. If `gradients` is null, no backward steps are recorded.
  void begin_pass(const float* weights, float* gradients = nullptr);
  bool is_recording() const { return gradients_ != nullptr; }

  /// Uninitialized arena memory, padded so that one SIMD vector past its end may be loaded and stored back.
  template <class T>
  std::span<T> allocate(Index count) {
    static_assert(std::is_trivially_destructible_v<T>);
    return {static_cast<T*>(allocate_bytes(count * static_cast<Index>(sizeof(T)))), static_cast<std::size_t>(count)};
  }

  /// An uninitialized tensor that requires no gradient.
  Tensor make_input(Index rows, Index cols);
  /// An uninitialized tensor for the result of an operation. It has a gradient if the tape is recording.
  Tensor make_output(Index rows, Index cols);
  /// A view of the weights in `slot`, or null if `slot` is empty.
  Tensor make_weights(WeightSlot slot);

  /// Records `closure`, which propagates the gradient of `output` to the operation's inputs. `backward` skips it if
  /// `output` receives no gradient.
  template <class Closure>
  void record_backward(Tensor output, Closure closure) {
    if (!is_recording()) return;
    const Closure* stored = std::construct_at(allocate<Closure>(1).data(), closure);
    steps_.push_back({output, stored, [](const void* erased) { (*static_cast<const Closure*>(erased))(); }});
  }

  /// Backpropagates the gradients that a loss function has set.
  void backward();

  struct ArenaPosition {
    std::size_t block_index = 0;
    Index used_bytes = 0;
  };
  ArenaPosition get_position() const { return position_; }
  /// Frees everything allocated since `position`. No recorded step may refer to that memory.
  void rewind_to(ArenaPosition position) { position_ = position; }

 private:
  struct BackwardStep {
    Tensor output;
    const void* closure;
    void (*invoke)(const void*);
  };

  void* allocate_bytes(Index byte_count);

  const float* weights_ = nullptr;
  float* gradients_ = nullptr;
  std::vector<AlignedVector<std::byte>> blocks_;
  ArenaPosition position_;
  std::vector<BackwardStep> steps_;
};

}  // namespace posterium::nn
